//! A sample's whole stack: the kernel's frames, then the user's by the best means that the sample has.

use foldhash::HashMap;

use super::attr::{Attr, branch, field};
use super::modules::Modules;
use super::outbox::{Op, Outbox, Stack};
use super::record::{Mode, Sample, context};
use super::space::{Resolver, Space};
use super::unwind::{Arch, Code, End, Walk};

#[derive(Default)]
pub(super) struct Stacks {
    pub arch: Option<Arch>,
    /// The stack of the last sample.
    pub stack: Stack,
    kernel_locations: HashMap<u64, u32>,
    /// The user addresses in the last sample's callchain.
    chain: Vec<u64>,
}

impl Stacks {
    #[inline]
    fn add_kernel(&mut self, address: u64, out: &mut Outbox) {
        let location =
            *self.kernel_locations.entry(address).or_insert_with(|| out.location(Op::KernelLocation(address)));
        self.stack.frames.push((location, address));
    }

    /// Adds the frames that are not the process's own, and keeps the others in `chain`. Returns how many there were.
    #[inline]
    fn split_callchain(&mut self, sample: &Sample, modules: &mut Modules, out: &mut Outbox) -> usize {
        let (mut mode, mut count) = (sample.mode, 0);
        let mut words = sample.callchain.words();
        while let Some(word) = words.next() {
            match (word, mode) {
                (context::KERNEL, _) => mode = Mode::Kernel,
                (context::USER, _) => mode = Mode::User,
                (context::USER_DEFERRED, _) => {
                    words.next();
                    self.chain.extend(sample.deferred.words().filter(|&word| word < context::FIRST));
                }
                (context::FIRST.., _) => mode = Mode::Other,
                (_, Mode::Kernel) => self.add_kernel(word, out),
                (_, Mode::User) => self.chain.push(word),
                (_, Mode::Other) => self.stack.frames.push((modules.unknown_site(word, out).location, word)),
            }
            count += usize::from(word < context::FIRST);
        }
        count
    }

    /// Sets `stack` to that of a sample.
    #[inline]
    pub(super) fn collect(
        &mut self,
        attr: &Attr,
        sample: &Sample,
        space: &mut Space,
        modules: &mut Modules,
        out: &mut Outbox,
    ) {
        self.stack.frames.clear();
        self.chain.clear();
        let is_full = self.split_callchain(sample, modules, out) >= attr.max_stack.into();
        match sample.mode {
            _ if !self.stack.frames.is_empty() || !attr.has(field::IP) => {}
            Mode::Kernel if self.chain.is_empty() || attr.has(field::STACK_USER) => self.add_kernel(sample.ip, out),
            Mode::Other => self.stack.frames.push((modules.unknown_site(sample.ip, out).location, sample.ip)),
            Mode::User if self.chain.is_empty() => self.chain.push(sample.ip),
            _ => {}
        }
        let arch = self.arch.filter(|_| attr.has(field::STACK_USER)).and_then(|arch| arch.for_abi(sample.abi));
        let walk = arch.and_then(|arch| Walk::new(arch, attr.sample_regs_user, sample.registers, sample.stack));
        space.starting &= sample.mode == Mode::Kernel && sample.stack.rest.is_empty();
        let (pid, tid, time) = (sample.stamp.pid, sample.stamp.tid, sample.stamp.time);
        let mut resolver = Resolver { space, modules, out, frames: &mut self.stack.frames, pid, tid, time };
        self.stack.end = match walk {
            // During an exec the registers are still those of the old program, whose code and stack are gone.
            Some(_) if resolver.space.starting => End::Root,
            Some(walk) => {
                let (pc, before) = (walk.pc(), resolver.frames.len());
                let returns =
                    self.chain.split_first().filter(|(first, _)| **first == pc).map_or(&[][..], |(_, rest)| rest);
                let end = walk.run(&mut resolver, returns);
                if resolver.frames.len() == before {
                    resolver.add(pc, false);
                }
                end
            }
            None if attr.branch_sample_type & branch::CALL_STACK != 0 && !sample.branches.rest.is_empty() => {
                let mut words = sample.branches.words();
                self.chain
                    .first()
                    .copied()
                    .or(words.clone().nth(1))
                    .into_iter()
                    .for_each(|leaf| resolver.add(leaf, false));
                while let (Some(call), Some(_)) = (words.next(), words.nth(1)) {
                    resolver.add(call, false);
                }
                End::Unknown
            }
            None => {
                let mask = if self.arch == Some(Arch::Aarch64) {
                    resolver.address_mask().max((1 << 48) - 1)
                } else {
                    u64::MAX
                };
                for (depth, &address) in self.chain.iter().enumerate() {
                    let unsigned = address & mask;
                    if unsigned == address || resolver.visit(unsigned, depth > 0).is_none() {
                        resolver.add(address, depth > 0);
                    }
                }
                match attr.has(field::CALLCHAIN) {
                    true if is_full => End::Cut,
                    true if !self.chain.is_empty() => End::Unknown,
                    _ => End::Root,
                }
            }
        };
    }
}
