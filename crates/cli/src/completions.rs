//! The scripts with which shells complete the command line.

use clap::{Arg, Command};
use clap_complete::Shell;

/// The script for a shell. Left to itself, clap would offer the hidden subcommands too.
pub fn script(whole: &Command, shell: Shell) -> String {
    let visible = whole.get_subcommands().filter(|command| !command.is_hide_set());
    let subcommands = visible.map(|command| command.clone().mut_args(suggest_values));
    let mut command = Command::new("h5jet").version(env!("CARGO_PKG_VERSION")).subcommands(subcommands);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "h5jet", &mut script);
    // Otherwise zsh takes the word after `--report` for its value, which must follow an `=`.
    String::from_utf8_lossy(&script).replace("'--report=[", "'--report=-[")
}

/// These options are parsed as settings are, so clap does not know their values.
fn suggest_values(option: Arg) -> Arg {
    match option.get_id().as_str() {
        "device" => option.value_parser(["cpu", "gpu"]),
        "ranks" => option.value_parser(["off", "node", "all"]),
        _ => option,
    }
}
