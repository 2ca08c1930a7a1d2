//! One running program. A single thread feeds it and reads it, so neither side can block the other.

use std::fmt;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use mesh_workload::{Host, TaskError, node_fault};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};

use crate::oom::Kills;
use crate::process_tree::{self, MemoryMeter};

const SAMPLE_PERIOD: Duration = Duration::from_millis(200);
const READ_BYTES: usize = 256 << 10;
/// More than a pipe holds. What comes after it is from a process that has escaped, and may never end.
const MAX_BYTES_AFTER_EXIT: usize = 4 << 20;
/// By SIGKILL, itself or under a shell.
const KILLED: [Ending; 2] = [Ending::Signalled(9), Ending::Exited(137)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut(Duration),
    /// With the limit.
    OverMemory(u64),
}

pub enum Event<'a> {
    /// It has taken all that it was fed. This comes once for each [`Process::feed`], and once at the start.
    Hungry,
    Output(&'a [u8]),
    Errors(&'a [u8]),
    /// [`Process::wake_every`] asked for it.
    Tick,
    /// All of its output has been given, and its process group has been killed.
    Ended(Ending),
}

/// Dropping it kills the program, with all that it has started.
pub struct Process {
    child: Child,
    /// Readable once it has exited.
    handle: OwnedFd,
    input: Option<OwnedFd>,
    unwritten: Bytes,
    written_bytes: u64,
    /// How many of them it had read when its input closed.
    read_bytes: u64,
    is_hungry: bool,
    /// Standard output and standard error, until each ends.
    pipes: [Option<OwnedFd>; 2],
    buffer: Vec<u8>,
    deadline: Option<(Instant, Duration)>,
    sample_at: Instant,
    tick: Option<(Instant, Duration)>,
    memory_bytes: Option<u64>,
    meter: MemoryMeter,
    kills: Kills,
    ending: Option<Ending>,
    bytes_after_exit: usize,
    awaits_end_of_output: bool,
}

impl Process {
    pub(crate) fn new(mut child: Child, memory_bytes: Option<u64>, kills: Kills) -> io::Result<Self> {
        let input = child.stdin.take().map(OwnedFd::from);
        let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        let handle = input.iter().try_for_each(|input| rustix::io::ioctl_fionbio(input, true));
        let handle = handle.and_then(|()| pidfd_open(Pid::from_child(&child), PidfdFlags::empty()));
        let handle = handle.inspect_err(|_| drop(child.kill().and_then(|()| child.wait())))?;
        for pipe in input.iter().chain(&pipes[0]).filter(|_| input.is_some()) {
            // Fewer switches between the two processes. The kernel may refuse.
            let _ = rustix::pipe::fcntl_setpipe_size(pipe, READ_BYTES);
        }
        process_tree::note_started();
        Ok(Self {
            child,
            handle,
            written_bytes: 0,
            read_bytes: 0,
            is_hungry: input.is_some(),
            input,
            unwritten: Bytes::new(),
            pipes,
            buffer: Vec::with_capacity(READ_BYTES),
            deadline: None,
            sample_at: Instant::now() + SAMPLE_PERIOD,
            tick: None,
            memory_bytes,
            meter: MemoryMeter::default(),
            kills,
            ending: None,
            bytes_after_exit: 0,
            awaits_end_of_output: false,
        })
    }

    /// Gives it this long from now, or for ever.
    pub fn allow(&mut self, time: Option<Duration>) {
        self.deadline = time.and_then(|time| Some((Instant::now().checked_add(time)?, time)));
    }

    /// Lets its children go on writing after it has exited, until all have closed its standard output.
    pub fn await_end_of_output(&mut self) {
        self.awaits_end_of_output = true;
    }

    /// It changes while the program computes.
    pub fn cpu_ticks(&self) -> u64 {
        process_tree::cpu_ticks(Pid::from_child(&self.child))
    }

    pub fn wake_every(&mut self, period: Duration) {
        self.tick = Some((Instant::now() + period, period));
    }

    /// Call only once it is [`Event::Hungry`]. If the program closes its input, it is never hungry again.
    pub fn feed(&mut self, bytes: Bytes) {
        (self.unwritten, self.is_hungry) = (bytes, false);
        self.write();
    }

    /// How many bytes its input has taken.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// How many of those it read. Known once it has ended.
    pub fn read_bytes(&self) -> u64 {
        self.read_bytes
    }

    pub fn close_input(&mut self) {
        if let Some(input) = &self.input {
            self.read_bytes =
                self.written_bytes.saturating_sub(rustix::io::ioctl_fionread(input).unwrap_or(0));
        }
        (self.input, self.unwritten, self.is_hungry) = (None, Bytes::new(), false);
    }

    /// Waits for the next event.
    pub fn next(&mut self, host: &mut dyn Host) -> Result<Event<'_>, TaskError> {
        let kills = self.kills;
        match self.wait(&mut |bytes| host.report_memory(bytes)).map_err(node_fault("follow the command"))? {
            Event::Ended(ending) if KILLED.contains(&ending) && kills.have_grown() => {
                Err(TaskError::OutOfMemory)
            }
            event => Ok(event),
        }
    }

    /// Closes its input and gives it `time` to exit. What it still writes is dropped.
    pub fn dismiss(&mut self, time: Duration) {
        self.close_input();
        self.allow(Some(time));
        while !matches!(self.wait(&mut drop), Ok(Event::Ended(_)) | Err(_)) {}
    }

    fn wait(&mut self, report_memory: &mut dyn FnMut(u64)) -> io::Result<Event<'_>> {
        loop {
            let now = Instant::now();
            if self.ending.is_none() {
                self.enforce_limits(now, report_memory)?;
                if let Some((_, period)) = self.tick.take_if(|(at, _)| now >= *at) {
                    self.wake_every(period);
                    return Ok(Event::Tick);
                }
            }
            if std::mem::take(&mut self.is_hungry) {
                return Ok(Event::Hungry);
            }
            let [output, errors, takes_input, has_exited] = self.poll(now)?;
            if takes_input {
                self.write();
            }
            // Errors come first, since a flood of output must not hide them.
            if errors && self.read(1)? {
                return Ok(Event::Errors(&self.buffer));
            }
            if output && self.read(0)? {
                return Ok(Event::Output(&self.buffer));
            }
            match self.ending {
                Some(ending) if !output && !errors => return Ok(Event::Ended(ending)),
                None if has_exited => self.ending = Some(self.reap()?),
                _ => {}
            }
        }
    }

    fn enforce_limits(&mut self, now: Instant, report_memory: &mut dyn FnMut(u64)) -> io::Result<()> {
        let mut excess = self.deadline.filter(|(at, _)| now >= *at).map(|(_, time)| Ending::TimedOut(time));
        if now >= self.sample_at {
            let bytes = self.meter.read(Pid::from_child(&self.child));
            self.sample_at = Instant::now() + SAMPLE_PERIOD;
            match self.memory_bytes.filter(|&limit| bytes > limit) {
                Some(limit) => excess = Some(Ending::OverMemory(limit)),
                None => report_memory(bytes),
            }
        }
        if excess.is_some() {
            self.kill()?;
            self.ending = excess;
            report_memory(0);
        }
        Ok(())
    }

    /// Whether its output, errors, input and exit are ready. Once it has ended, this does not wait.
    fn poll(&self, now: Instant) -> io::Result<[bool; 4]> {
        let may_end = self.ending.is_none() && !(self.awaits_end_of_output && self.pipes[0].is_some());
        let watched = [
            (self.pipes[0].as_ref(), PollFlags::IN),
            (self.pipes[1].as_ref(), PollFlags::IN),
            (self.input.as_ref().filter(|_| !self.unwritten.is_empty()), PollFlags::OUT),
            (Some(&self.handle).filter(|_| may_end), PollFlags::IN),
        ];
        let mut polled: Vec<_> =
            watched.iter().filter_map(|&(fd, flags)| Some(PollFd::new(fd?, flags))).collect();
        let wake_at =
            self.deadline.iter().chain(&self.tick).fold(self.sample_at, |soonest, (at, _)| soonest.min(*at));
        let wait =
            if self.ending.is_some() { Duration::ZERO } else { wake_at.saturating_duration_since(now) };
        if !polled.is_empty() {
            let wait = Timespec::try_from(wait).map_err(io::Error::other)?;
            rustix::io::retry_on_intr(|| poll(&mut polled, Some(&wait)))?;
        }
        let mut ready = polled.iter().map(|fd| !fd.revents().is_empty());
        Ok(watched.map(|(fd, _)| fd.is_some() && ready.next() == Some(true)))
    }

    /// Returns whether the buffer has bytes.
    fn read(&mut self, index: usize) -> io::Result<bool> {
        let Some(pipe) = &self.pipes[index] else { return Ok(false) };
        self.buffer.clear();
        let len = rustix::io::retry_on_intr(|| rustix::io::read(pipe, spare_capacity(&mut self.buffer)))?;
        self.bytes_after_exit += if self.ending.is_some() { len } else { 0 };
        self.pipes[index].take_if(|_| len == 0 || self.bytes_after_exit > MAX_BYTES_AFTER_EXIT);
        Ok(len > 0)
    }

    fn write(&mut self) {
        let Some(input) = &self.input else { return };
        match rustix::io::write(input, &self.unwritten) {
            Ok(len) => {
                self.unwritten.advance(len);
                self.written_bytes += len as u64;
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => return self.close_input(),
        }
        self.is_hungry = self.unwritten.is_empty();
    }

    /// Some of its descendants may have groups of their own, as under `timeout`.
    fn kill(&mut self) -> io::Result<()> {
        for member in process_tree::members(Pid::from_child(&self.child)) {
            let _ = kill_process_group(member, Signal::KILL).or_else(|_| kill_process(member, Signal::KILL));
        }
        let _ = self.child.kill();
        self.reap().map(drop)
    }

    /// The group goes first: its id cannot be reused until its leader has been waited for.
    fn reap(&mut self) -> io::Result<Ending> {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        self.close_input();
        let status = self.child.wait();
        process_tree::note_reaped();
        let status = status?;
        Ok(status.code().map_or_else(|| Ending::Signalled(status.signal().unwrap_or(0)), Ending::Exited))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.ending.is_none() {
            let _ = self.kill();
        }
    }
}

impl Ending {
    pub fn is_success(self) -> bool {
        self == Self::Exited(0)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(formatter, "exit status {status}"),
            Self::Signalled(signal) => write!(formatter, "killed by signal {signal}"),
            Self::TimedOut(time) => {
                write!(formatter, "timed out after {} s (see --timeout)", time.as_secs_f64())
            }
            Self::OverMemory(bytes) => write!(
                formatter,
                "it needs more memory than the {} MiB that it may use (see --memory)",
                bytes >> 20
            ),
        }
    }
}
