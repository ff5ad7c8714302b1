//! What the ranks of a file tell each other in a collective write.

use h5jet_offload::cluster::Words;

/// Defines a message, each of whose fields is sent as one word.
macro_rules! message {
    ($(#[$doc:meta])* $name:ident[$len:literal] { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Words<$len> for $name {
            fn to_words(self) -> [u64; $len] {
                [$(self.$field.to_word()),*]
            }

            fn from_words([$($field),*]: [u64; $len]) -> $name {
                $name { $($field: MessageField::from_word($field)),* }
            }
        }
    };
}

message! {
    /// A rank's part in a call that is about to begin.
    Intent[5] {
        /// Whether HDF5 would refuse the call on this rank.
        objects: bool,
        /// How many chunks the rank writes part of; none if they must all be compressed.
        partial_chunks: Option<u64>,
        /// A number that is the same for the ranks that help each other without messages.
        node: u64,
        /// How many of the rank's chunks another node could encode.
        portable_chunks: u64,
        /// Whether the rank can help others while HDF5 waits for them.
        can_share: bool,
    }
}

message! {
    /// What a call's partial chunks come to, in one rank's partition of the map.
    Merged[5] {
        /// Whether the rank could compress the call's chunks later.
        can_defer: bool,
        complete: u64,
        incomplete: u64,
        /// The bytes that would then be stored uncompressed.
        deferred_bytes: u64,
        /// The rank's share of the bytes that may be stored uncompressed.
        room: u64,
    }
}

message! {
    /// How a call has ended on one rank.
    WriteOutcome[2] {
        has_failed: bool,
        /// Whether the rank has a complete chunk to compress.
        is_due: bool,
    }
}

trait MessageField {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

impl MessageField for u64 {
    fn to_word(self) -> u64 {
        self
    }

    fn from_word(word: u64) -> u64 {
        word
    }
}

impl MessageField for bool {
    fn to_word(self) -> u64 {
        self.into()
    }

    fn from_word(word: u64) -> bool {
        word != 0
    }
}

impl MessageField for Option<u64> {
    fn to_word(self) -> u64 {
        self.unwrap_or(u64::MAX)
    }

    fn from_word(word: u64) -> Option<u64> {
        (word != u64::MAX).then_some(word)
    }
}
