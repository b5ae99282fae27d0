//! The hand-over between the pipeline's two threads.
//!
//! The first thread must keep up with the rings, so it only unwinds. Reading debug information, naming and writing,
//! any of which can take long, are left to the second. Modules and locations are numbered in the order they are sent.

use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::thread::JoinHandle;

use super::host::Contents;
use super::kernel::KernelChange;
use super::namer::{self, Finished};
use super::unwind::End;
use crate::profile::{ModuleKind, ProfileWriter, Sample, Switch};
use crate::symbolize::{JitSymbol, Search};
use crate::{Error, ErrorKind, Result};

/// A batch is sent when it has about this many frames and operations.
const BATCH: usize = 16 << 10;

/// A location's number, and the address that it has in a stack.
pub(super) type Frame = (u32, u64);

/// A stack's frames, innermost first, and how it ends.
#[derive(Clone, Default)]
pub(super) struct Stack {
    pub frames: Vec<Frame>,
    pub end: End,
}

pub(super) struct NewModule {
    pub path: String,
    pub build_id: Vec<u8>,
    pub kind: ModuleKind,
    pub contents: Option<Contents>,
}

type Write = dyn FnOnce(&mut ProfileWriter) -> Result<()> + Send;

pub(super) enum Op {
    Module(Box<NewModule>),
    /// No more locations will come for this module.
    Close(u32),
    Location {
        module: u32,
        offset: u64,
        is_return: bool,
    },
    KernelLocation(u64),
    JitLocation {
        module: u32,
        address: u64,
        symbol: Option<JitSymbol>,
    },
    MarkerLocation(&'static str),
    /// The name of a JIT location that had none when it was sent.
    NameLate(u32, JitSymbol),
    Kernel(Box<KernelChange>),
    /// Takes the next `frames` frames and `raw` bytes of its batch.
    Sample {
        sample: Sample,
        frames: u32,
        raw: u32,
        end: End,
    },
    /// A wait that has not ended, with frames as for a sample.
    OpenWait {
        wait: Sample,
        frames: u32,
        end: End,
    },
    Switch(Switch),
    /// This event's records hold kernel addresses, which are to be printed as symbols.
    HasKernelAddresses(u32),
    Write(Box<Write>),
}

#[derive(Default)]
pub(super) struct Batch {
    pub ops: Vec<Op>,
    pub frames: Vec<Frame>,
    pub raw: Vec<u8>,
}

pub(super) struct Outbox {
    batch: Batch,
    sender: SyncSender<Batch>,
    namer: JoinHandle<Finished>,
    modules: u32,
    locations: u32,
}

impl Outbox {
    /// Starts the second thread, which may fall `depth` batches behind.
    pub(super) fn new(writer: ProfileWriter, search: Search, depth: usize) -> Result<Self> {
        let (sender, batches) = sync_channel(depth);
        // Demangling and DWARF recurse as deep as the program's types and inlining do.
        let thread = std::thread::Builder::new().name("trace-rs names".into()).stack_size(64 << 20);
        let namer = thread.spawn(move || namer::run(writer, search, &batches));
        let namer = namer.map_err(|error| Error::io("cannot start a thread", error))?;
        Ok(Self { batch: Batch::default(), sender, namer, modules: 0, locations: 0 })
    }

    #[inline]
    pub(super) fn push(&mut self, op: Op) {
        self.batch.ops.push(op);
        let Batch { ops, frames, raw } = &self.batch;
        if 4 * ops.len() + frames.len() + raw.len() / 16 >= BATCH {
            let empty =
                Batch { ops: Vec::with_capacity(ops.len()), frames: Vec::with_capacity(frames.len()), raw: Vec::new() };
            // If the second thread has stopped, `finish` says why.
            _ = self.sender.send(std::mem::replace(&mut self.batch, empty));
        }
    }

    pub(super) fn write(&mut self, write: impl FnOnce(&mut ProfileWriter) -> Result<()> + Send + 'static) {
        self.push(Op::Write(Box::new(write)));
    }

    /// Like [`write`](Self::write), for what cannot fail.
    pub(super) fn tell(&mut self, tell: impl FnOnce(&mut ProfileWriter) + Send + 'static) {
        self.write(|writer| {
            tell(writer);
            Ok(())
        });
    }

    pub(super) fn module(&mut self, module: NewModule) -> u32 {
        self.push(Op::Module(Box::new(module)));
        self.modules += 1;
        self.modules - 1
    }

    /// Sends one of the operations that make a location, and returns its number.
    pub(super) fn location(&mut self, op: Op) -> u32 {
        self.push(op);
        self.locations += 1;
        self.locations - 1
    }

    #[inline]
    pub(super) fn sample(&mut self, sample: Sample, stack: &Stack, raw: &[u8]) {
        self.batch.frames.extend_from_slice(&stack.frames);
        self.batch.raw.extend_from_slice(raw);
        self.push(Op::Sample { sample, frames: stack.frames.len() as u32, raw: raw.len() as u32, end: stack.end });
    }

    pub(super) fn open_wait(&mut self, wait: Sample, stack: &Stack) {
        self.batch.frames.extend_from_slice(&stack.frames);
        self.push(Op::OpenWait { wait, frames: stack.frames.len() as u32, end: stack.end });
    }

    /// Sends what there is, unless that would mean waiting.
    pub(super) fn offer(&mut self) {
        if !self.batch.ops.is_empty()
            && let Err(TrySendError::Full(batch)) = self.sender.try_send(std::mem::take(&mut self.batch))
        {
            self.batch = batch;
        }
    }

    /// Whether the second thread has stopped, which it only does early after an error.
    pub(super) fn has_failed(&self) -> bool {
        self.namer.is_finished()
    }

    /// Waits until everything has reached the writer.
    pub(super) fn finish(self) -> Result<Finished> {
        _ = self.sender.send(self.batch);
        drop(self.sender);
        self.namer.join().map_err(|_| Error::new(ErrorKind::Io, "the thread that names addresses crashed"))
    }
}
