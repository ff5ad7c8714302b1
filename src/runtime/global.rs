//! The [`Runtime`], and its life: start, forks and exit.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use h5jet_core::meter::{Meters, Timeline, Tracer};
use h5jet_core::pool::{Pool, PoolOptions};
use h5jet_offload::Services;
use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;

use super::exit_status::DamagedFiles;
use super::helpers::Helpers;
use super::report::{self, DISABLED, Journal, Recorder, Report};
use super::settings::{ReportTo, Settings, cpus};
use super::trace::TraceFile;
use super::{room, stderr, threads};

/// The name under which the connector logs, by which users choose its lines in `H5JET_LOG`.
pub const LOG_TARGET: &str = "h5jet::vol";
const DEFAULT_MEMORY: usize = 256 << 20;

static GLOBAL: OnceLock<Runtime> = OnceLock::new();
pub static OVERRIDES: Overrides =
    Overrides { threads: AtomicUsize::new(0), memory: AtomicUsize::new(0), wants_report: AtomicBool::new(false) };

/// What the program has asked for through the API. It may ask before it has finished setting its environment, so asking
/// must not make the global runtime. Zero stands for the settings' value.
pub struct Overrides {
    threads: AtomicUsize,
    memory: AtomicUsize,
    wants_report: AtomicBool,
}

impl Overrides {
    /// Sets how many threads filter.
    pub fn set_threads(&self, count: usize) {
        self.threads.store(count, SeqCst);
        if let Some(runtime) = GLOBAL.get() {
            runtime.set_threads(count);
        }
    }

    pub fn threads(&self) -> usize {
        match self.threads.load(SeqCst) {
            0 => Runtime::global().settings.threads,
            count => count,
        }
    }

    /// Sets the budget.
    pub fn set_memory(&self, bytes: usize) {
        self.memory.store(bytes, SeqCst);
    }

    pub fn memory(&self) -> usize {
        match self.memory.load(SeqCst) {
            0 => Runtime::global().memory(),
            bytes => bytes,
        }
    }

    /// Gives datasets rows in the report from now on.
    pub fn start_report(&self) {
        self.wants_report.store(true, SeqCst);
        if let Some(runtime) = GLOBAL.get() {
            runtime.meters.start_detail();
        }
    }

    fn apply_to(&self, runtime: &Runtime) {
        runtime.set_threads(self.threads.load(SeqCst));
        if self.wants_report.load(SeqCst) {
            runtime.meters.start_detail();
        }
    }
}

/// All that the copies of HDF5 in a process share. Only `vol` asks for the global runtime; other modules are handed a
/// reference.
pub struct Runtime {
    pub settings: Settings,
    pub pool: Arc<Pool>,
    pub helpers: Helpers,
    pub meters: Arc<Meters>,
    pub report: Arc<Recorder>,
    pub damaged_files: DamagedFiles,
    trace: Option<&'static TraceFile>,
    log: Option<Dispatch>,
    /// When an HDF5 first loaded us.
    started: OnceLock<SystemTime>,
    forks: AtomicU32,
}

impl Runtime {
    /// The process's runtime. A mistake in the settings gets a line on stderr and the default, since a connector that
    /// fails to load crashes the program.
    pub fn global() -> &'static Runtime {
        if let Some(runtime) = GLOBAL.get() {
            return runtime;
        }
        let runtime = GLOBAL.get_or_init(|| {
            let (settings, mistakes) = Settings::parse(std::env::vars_os(), cpus::usable());
            for mistake in mistakes {
                stderr::warn(format_args!("{mistake} (ignored)"));
            }
            let runtime = Runtime::new(settings);
            OVERRIDES.apply_to(&runtime);
            runtime
        });
        // Another thread may have changed the overrides just before it could see the runtime.
        OVERRIDES.apply_to(runtime);
        runtime
    }

    /// The process's runtime, if it has been started.
    pub fn started() -> Option<&'static Runtime> {
        GLOBAL.get().filter(|runtime| runtime.started.get().is_some())
    }

    /// Makes a runtime without starting a thread, opening a file or printing.
    pub fn new(settings: Settings) -> Runtime {
        let trace = settings.trace.clone().map(|pattern| &*Box::leak(Box::new(TraceFile::new(pattern))));
        let tracer = Tracer(trace.map(|trace| trace as &dyn Timeline));
        let meters = Arc::new(Meters::new(tracer));
        if settings.report.is_some() {
            meters.start_detail();
        }
        let pool = Pool::new(settings.threads, PoolOptions { tracer, free_address_space: Some(room::address_space) });
        let journal = Journal::new(&settings, &meters, &pool).map(|journal| &*Box::leak(Box::new(journal)));
        let report = Arc::new(Recorder::new(meters.clone(), &settings.compress, journal));
        let warned = report.clone();
        let services = Services {
            pool: pool.clone(),
            warn: Arc::new(move |text| warned.warn(text)),
            expect_endless_threads: threads::end_with_the_program,
        };
        let log = settings.log.clone().map(|filter| {
            let lines = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(|| stderr::Stderr);
            Dispatch::new(lines.log_internal_errors(false).finish().with(filter))
        });
        Runtime {
            helpers: Helpers::new(&settings, services),
            settings,
            pool,
            meters,
            report,
            damaged_files: DamagedFiles::default(),
            trace,
            log,
            started: OnceLock::new(),
            forks: AtomicU32::new(0),
        }
    }

    /// Readies the process for the connector, the first time. `watch_forks` must arrange for the fork methods to be
    /// called.
    pub fn start(&self, watch_forks: fn()) {
        self.started.get_or_init(|| {
            stderr::start();
            self.report.join_job();
            let is_reported = self.report.journal.is_some_and(|journal| journal.is_reported(false));
            if !is_reported && self.settings.report.as_ref().is_some_and(report::ends_on_stderr) {
                stderr::hold();
            }
            watch_forks();
            SystemTime::now()
        });
    }

    /// Sets how many threads filter. Zero goes back to the settings' value.
    fn set_threads(&self, count: usize) {
        self.pool.set_threads(if count == 0 { self.settings.threads } else { count });
    }

    /// The bytes of buffers and caches for each host.
    pub fn memory(&self) -> usize {
        self.chosen_memory().unwrap_or(DEFAULT_MEMORY)
    }

    /// The budget that the user or the program has set, if either has.
    pub fn chosen_memory(&self) -> Option<usize> {
        match OVERRIDES.memory.load(SeqCst) {
            0 => self.settings.memory,
            bytes => Some(bytes),
        }
    }

    /// Runs `work` with `H5JET_LOG` in force. The global subscriber belongs to the program.
    #[inline]
    pub fn logging<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.log {
            Some(dispatch) => tracing::dispatcher::with_default(dispatch, work),
            None => work(),
        }
    }

    /// This process's figures so far.
    pub fn report_now(&self) -> Report {
        let mut report = self.report.snapshot();
        report.threads = self.pool.threads() as u64;
        report.device = self.helpers.device_row();
        if self.settings.disable && report.datasets.is_empty() {
            report.notices.push(DISABLED.into());
        }
        report.advised()
    }

    /// How many forks lie between the process that loaded us and this one.
    #[inline]
    pub fn forks(&self) -> u32 {
        self.forks.load(SeqCst)
    }

    /// Ends every worker, so that the child inherits no lock that one holds.
    pub fn before_fork(&self) {
        for pool in self.pools() {
            pool.stop();
        }
    }

    pub fn after_fork_in_parent(&self) {
        for pool in self.pools() {
            pool.resume(true);
        }
    }

    /// Counts the fork, lets the pools run again, and drops what belongs to the parent: its offloads, losses, figures
    /// and trace.
    pub fn after_fork_in_child(&self) {
        self.forks.fetch_add(1, SeqCst);
        for offload in self.helpers.offloads.0 {
            offload.disown();
        }
        for pool in self.pools() {
            pool.resume(false);
        }
        self.damaged_files.reset();
        stderr::release();
        self.report.reset();
        if let Some(trace) = self.trace {
            trace.restart_in_child();
        }
    }

    fn pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        [&self.pool].into_iter().chain(self.helpers.offloads.0.iter().map(|offload| offload.pool()))
    }

    /// Ends the trace and writes the report. Call this once, as the process exits.
    pub fn finish(&self) {
        if let Some(trace) = self.trace {
            trace.finish();
        }
        let settings = &self.settings;
        let is_forked = self.forks() > 0;
        if !is_forked && !settings.disable && settings.report != Some(ReportTo::Stderr) {
            self.report.warn_of_idle_rules();
        }
        if let (Some(destination), Some(started)) = (&settings.report, self.started.get()) {
            let (report, journal) = (self.report_now(), self.report.journal);
            if let Some((journal, device)) = journal.zip(report.device.as_ref().filter(|_| !is_forked)) {
                journal.note_device(device);
            }
            if !journal.is_some_and(|journal| journal.is_reported(report.datasets.is_empty())) {
                let aside = journal.and_then(Journal::destination_beside_job);
                report::emit(&report, aside.as_ref().unwrap_or(destination), *started, is_forked && aside.is_none());
            }
        }
    }
}
