//! The binary as a child process.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use super::{Amqp, Http, wait_for};

const DEFAULTS: [(&str, &str); 4] =
    [("--amqp", "127.0.0.1:0"), ("--http", "127.0.0.1:0"), ("--metrics", "127.0.0.1:0"), ("--shards", "2")];

/// The binary, out of reach of the developer's own `LEVERET_*` variables.
pub fn leveret() -> Command {
    without_settings(Command::new(env!("CARGO_BIN_EXE_leveret")))
}

/// Cargo builds it beside the broker, unless only the broker's package is being tested.
pub fn leveret_loadgen() -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_leveret")).with_file_name("leveret-loadgen");
    if !path.exists() {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        run(Command::new(env!("CARGO")).args(["build", "-p", "leveret-loadgen", "--profile", profile]))
            .success();
    }
    let mut command = Command::new(path);
    command.env_clear();
    command
}

pub fn without_settings(mut command: Command) -> Command {
    for (name, _) in env::vars_os() {
        if ["LEVERET_", "RABBITMQ_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// What a command that must have succeeded printed.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// The complaint of a command that must have failed, and without a panic.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(matches!(self.code, Some(1 | 2)) && !self.stderr.contains("panicked"), "{self:#?}");
        self.stderr
    }
}

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Finished { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A process that must not outlive its test.
pub struct KillOnDrop(pub Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A broker on free ports and a temporary directory. Dropping it kills it, and shows its log if the test failed.
pub struct Leveret {
    directory: TempDir,
    /// A program, and its arguments, that runs the binary in its own place.
    wrapper: Vec<OsString>,
    flags: Vec<String>,
    child: Option<Child>,
}

impl Leveret {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// There are two shards, unless `flags` says otherwise.
    #[track_caller]
    pub fn start_with(flags: &[&str]) -> Self {
        let mut broker = Self::prepare(flags);
        broker.restart();
        broker
    }

    /// Does not start it yet.
    pub fn prepare(flags: &[&str]) -> Self {
        let mut broker =
            Self { directory: TempDir::new().unwrap(), wrapper: vec![], flags: vec![], child: None };
        broker.set_flags(flags);
        broker
    }

    /// From the next start on, runs it through a program such as `prlimit`.
    pub fn set_wrapper(&mut self, wrapper: &[&str]) {
        self.wrapper = wrapper.iter().map(OsString::from).collect();
    }

    /// Replaces the flags, from the next start on.
    pub fn set_flags(&mut self, flags: &[&str]) {
        let defaults =
            DEFAULTS.into_iter().filter(|(flag, _)| !flags.contains(flag)).flat_map(<[_; 2]>::from);
        self.flags = defaults.chain(flags.iter().copied()).map(String::from).collect();
    }

    /// Starts it on the same directory and new ports, with a new log. If it still runs, it is stopped first.
    #[track_caller]
    pub fn restart(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        if let Err(log) = self.try_wait_until_ready() {
            panic!("the broker did not start:\n{log}");
        }
    }

    /// The error is the log of a broker that refused to start.
    #[track_caller]
    pub fn try_restart(&mut self) -> Result<(), String> {
        self.spawn();
        self.try_wait_until_ready()
    }

    /// Restarts it without waiting, since a node may not be ready until others have started.
    #[track_caller]
    pub fn spawn(&mut self) {
        if self.child.is_some() {
            self.stop();
        }
        let mut words = self.wrapper.clone();
        words.push(env!("CARGO_BIN_EXE_leveret").into());
        let mut command = without_settings(Command::new(&words[0]));
        command.args(&words[1..]).arg("--data-dir").arg(self.data_dir()).args(&self.flags);
        self.child = Some(command.stderr(File::create(self.path("log")).unwrap()).spawn().unwrap());
    }

    #[track_caller]
    fn try_wait_until_ready(&mut self) -> Result<(), String> {
        wait_for("the broker to be ready", || match self.try_wait() {
            Some(status) => {
                assert!(matches!(status.code(), Some(1 | 2)), "the broker ended with {status}");
                Some(Err(self.log()))
            }
            None => {
                let log = self.log();
                (log.contains(" ready\n") || log.contains(r#""message":"ready""#)).then_some(Ok(()))
            }
        })
    }

    /// Stops it with SIGTERM, which must succeed.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "the broker stopped with {status}");
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().expect("it is not running")), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the broker to exit", || self.try_wait())
    }

    fn try_wait(&mut self) -> Option<ExitStatus> {
        let status = self.child.as_mut().expect("it is not running").try_wait().unwrap()?;
        self.child = None;
        Some(status)
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.try_wait() {
            panic!("the broker ended with {status}");
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("it is not running").id()
    }

    /// The most memory that it has had resident, in bytes.
    pub fn peak_resident(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    /// A place for a test's own file, beside the data directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The log since the last start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(&format!("{text:?} in the log"), || self.log().find(text));
    }

    /// Where the log says that `amqp`, `amqps`, `http`, `https` or `metrics` is bound.
    #[track_caller]
    pub fn address(&self, listener: &str) -> SocketAddr {
        let log = self.log();
        let markers =
            [format!("listener={listener} address="), format!(r#""listener":"{listener}","address":""#)];
        let (_, rest) = markers.iter().find_map(|marker| log.split_once(marker)).expect("no such listener");
        rest.split(['\n', '"']).next().unwrap().parse().unwrap()
    }

    /// The AMQP URI of `guest` on `/`.
    pub fn uri(&self) -> String {
        format!("amqp://guest:guest@{}/%2F", self.address("amqp"))
    }

    /// A connection of `guest` to `/`, with channel 1 open.
    #[track_caller]
    pub fn amqp(&self) -> Amqp {
        Amqp::try_connect(self.address("amqp"), "guest", "guest", "/").unwrap()
    }

    /// The management API, as `guest`.
    pub fn api(&self) -> Http {
        Http::new(self.address("http")).login("guest", "guest")
    }

    /// The text of `/metrics`.
    #[track_caller]
    pub fn scrape(&self) -> String {
        Http::new(self.address("metrics")).get("/metrics").expect(200).body
    }
}

impl Drop for Leveret {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
        if thread::panicking() {
            eprintln!("The broker's log:\n{}", self.log());
        }
    }
}
