//! The cases that apply a list of operations to fresh operands. See `scalar.cl`.
//!
//! An operation is a function of the same name in a device file, and a row in one of the tables here.

mod arithmetic;
mod convert;
mod exchange;
mod functions;
mod logic;
mod operation;

use std::fmt;

use gpufarm_kernels::{DeviceKind, Program, Source, Target, sources};
use gpufarm_model::Better;
use operation::{Inputs, Operation};

use super::{
    expected::Expected,
    isa::{self, HOPPER, Isa},
    vote::{self, Description, GOLDEN_RATIO, Layout, Session, Step, Trace, Workload, derive_key},
};
use crate::framework::{Case, Result, Trial};

const OPERAND_NAMES: [char; 3] = ['a', 'b', 'c'];
const TRACED_ITEMS: usize = 32;

/// One case.
struct Family {
    name: &'static str,
    about: &'static str,
    version: u32,
    time: &'static str,
    /// What a device lacks if it can run none of the operations.
    needs: &'static str,
    sources: &'static [Source],
    operations: &'static [Operation],
    /// Whether b and c are made to cancel with a, or else each sweep all values as a does.
    relates_operands: bool,
    /// 4 or 8.
    word_bytes: usize,
    /// The operand sets of a work-item in a round.
    sets: usize,
    /// The memory that the operations use, in words for each work-item.
    local_words: usize,
    global_words: usize,
}

impl Family {
    const DEFAULT: Self = Self {
        name: "",
        about: "",
        version: 1,
        time: "3s",
        needs: "",
        sources: &[],
        operations: &[],
        relates_operands: false,
        word_bytes: 4,
        sets: 4,
        local_words: 0,
        global_words: 0,
    };
}

pub fn cases() -> impl Iterator<Item = Case> {
    let families = [
        arithmetic::FAMILIES,
        functions::FAMILIES,
        convert::FAMILIES,
        logic::FAMILIES,
        exchange::FAMILIES,
    ];
    families.into_iter().flatten().map(|family| {
        vote::case(family.name, family.about, family.time, |trial| run(trial, family))
            .version(family.version)
            .metric("sweeps", "sweeps", Better::Neither)
            .needs(family.needs, |target| !Scalar::new(family, target).operations.is_empty())
            .programs(|target| [Scalar::new(family, target).program()])
    })
}

fn run(trial: &mut Trial<'_>, family: &'static Family) -> Result {
    let scalar = Scalar::new(family, trial.target());
    let kernel = trial.device.kernel(&scalar.program(), "scalar")?;
    let memory =
        trial.output("global memory", Session::most_groups(trial) * scalar.global_words())?;
    let sets_in_round = scalar.group * family.sets;
    let mut session = Session::new(trial, Box::new(scalar), kernel, Some(memory))?;
    vote::sustain(trial, &mut session)?;
    trial.metric("sweeps", session.unbroken_rounds() as f64 * sets_in_round as f64 / 2f64.powi(32));
    Ok(())
}

/// A family as one device runs it.
struct Scalar {
    family: &'static Family,
    target: Target,
    operations: Vec<&'static Operation>,
    group: usize,
}

impl Scalar {
    fn new(family: &'static Family, target: &Target) -> Self {
        let operations =
            family.operations.iter().filter(|operation| (operation.is_available)(target));
        let group = match (target.kind, Isa::of(target)) {
            (DeviceKind::Cpu, _) => 64,
            // One group must keep a whole unit busy.
            (_, Isa::Ptx(_)) => 1024,
            _ => 256,
        };
        Self { family, target: target.clone(), operations: operations.collect(), group }
    }

    fn global_words(&self) -> usize {
        self.family.global_words * self.group
    }

    fn program(&self) -> Program {
        let (family, isa) = (self.family, Isa::of(&self.target));
        let chosen = family
            .operations
            .iter()
            .enumerate()
            .filter(|(_, operation)| (operation.is_available)(&self.target));
        let list = OperationList {
            all: family.operations,
            chosen: chosen.map(|(index, _)| 1 << index).sum(),
        };
        let start = isa.program().then(sources::SCALAR_OPERATION);
        let program = family.sources.iter().fold(start, |program, &source| program.then(source));
        let program = self
            .layout()
            .define(program.then(sources::SCALAR))
            .define("OPERATIONS", list)
            .define("WIDE", u8::from(family.word_bytes == 8))
            .define("RELATED", u8::from(family.relates_operands))
            .define("BURST", exchange::BURST)
            .define("SETS", family.sets)
            // Two more hold a barrier.
            .define("LOCAL_WORDS", family.local_words * self.group + 2)
            .define("GLOBAL_WORDS", self.global_words())
            .define("LANES", isa::lanes(&self.target).unwrap_or(1))
            .define("CHAIN_STEPS", arithmetic::CHAIN_STEPS)
            .define("HELD_WORDS", exchange::HELD_WORDS)
            .define("TENSOR_COPIES", u8::from(isa == HOPPER));
        if isa == HOPPER { program.for_exact_architecture() } else { program }
    }

    /// The values that a work-item traces for each operand set.
    fn values_in_set(&self) -> usize {
        OPERAND_NAMES.len() + self.operations.len()
    }

    fn values(&self, words: &[u32]) -> Vec<u64> {
        words.chunks(self.family.word_bytes / 4).map(vote::join_words).collect()
    }

    /// The top 32 bits of operand `a`.
    fn swept_word(&self, trace: Trace<'_>, set: usize, item: usize) -> u32 {
        let first_set = trace.round * (self.family.sets * self.group) as u64;
        let offset =
            trace.key.wrapping_add(first_set >> 32).wrapping_add((set * self.group + item) as u64);
        let step = (first_set.wrapping_add(offset) as u32).wrapping_mul(GOLDEN_RATIO);
        step ^ step >> 15
    }
}

impl Workload for Scalar {
    fn layout(&self) -> Layout {
        let trace_words = self.family.sets * self.values_in_set() * self.family.word_bytes / 4;
        Layout {
            group: self.group,
            channels: self.operations.len(),
            traced_items: TRACED_ITEMS,
            trace_words,
        }
    }

    fn operations(&self) -> usize {
        self.group
            * self.family.sets
            * self.operations.iter().map(|operation| operation.count).sum::<usize>()
    }

    fn steps(&self, trace: Trace<'_>) -> Vec<Step> {
        let (bytes, mut steps) = (self.family.word_bytes, Vec::new());
        let uniform = derive_key(!trace.key, trace.round / 256)
            .wrapping_add((trace.round as u32).wrapping_mul(GOLDEN_RATIO));
        for (item, words) in trace.items(self.layout()) {
            let values = self.values(words);
            for (index, &actual) in values.iter().enumerate() {
                let (set, place) = (index / self.values_in_set(), index % self.values_in_set());
                let channel = place.checked_sub(OPERAND_NAMES.len());
                let a_of = &|item| self.swept_word(trace, set, item);
                let expected = match (place, channel.map(|channel| self.operations[channel])) {
                    (_, Some(operation)) => (operation.reference)(&Inputs {
                        operands: operation.pick(&values[index - place..]),
                        target: &self.target,
                        item,
                        group: self.group,
                        uniform,
                        a_of,
                    }),
                    (0, None) => {
                        let shift = 8 * bytes - 32;
                        Expected::Bits {
                            value: u64::from(a_of(item)) << shift,
                            mask: u64::MAX << shift,
                        }
                    }
                    _ => Expected::ANY,
                };
                steps.push(Step { item, index, channel, expected, actual, bytes });
            }
        }
        steps
    }

    fn describe(&self, trace: Trace<'_>, step: &Step) -> Description {
        let place = step.index % self.values_in_set();
        let operation = match step.channel.map(|channel| self.operations[channel]) {
            None => format!("the making of operand {}", OPERAND_NAMES[place]),
            Some(operation) => {
                let own = trace.items(self.layout()).find(|&(item, _)| item == step.item);
                let values = self.values(own.map_or(&[], |(_, words)| words));
                let width = 2 + 2 * step.bytes;
                let operands = operation
                    .pick(&values[step.index - place..])
                    .map(|bits| format!("{bits:#0width$x}"));
                format!("{}({})", operation.name, operands[..operation.operands.len()].join(", "))
            }
        };
        Description { operation, details: Vec::new() }
    }

    fn channel_name(&self, channel: usize) -> String {
        self.operations[channel].name.into()
    }
}

/// The text of the macro `OPERATIONS`.
#[derive(Clone, Copy)]
struct OperationList {
    all: &'static [Operation],
    /// A bit for each of them.
    chosen: u64,
}

impl fmt::Display for OperationList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let chosen = self.all.iter().enumerate().filter(|(index, _)| self.chosen >> index & 1 == 1);
        for (channel, (_, operation)) in chosen.enumerate() {
            let [x, y, z] = operation.pick(&OPERAND_NAMES);
            write!(f, "APPLY({channel}, {}, {x}, {y}, {z}) ", operation.name)?;
        }
        Ok(())
    }
}
