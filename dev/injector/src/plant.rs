//! Rewrites a module's PTX so that some SMs have defects.
//!
//! A kernel gets a copy of its body for each defect that it is exposed to, and starts by choosing a
//! copy by its SM. So a defect slows only its own SM, and only where its kind of instruction runs.

use std::collections::HashSet;

use anyhow::{Context, Result};

use crate::{
    defect::{BAND_WIDTH, Defect, Effect, Trigger},
    kinds::Kind,
    ptx::{self, Body, Instruction, Register, Statement},
};

const HASH_FACTOR: u32 = 0x2c92_77b5;
/// The most registers that one store takes its values from.
const MAX_STORED: usize = 4;

pub fn plant(module: &str, defects: &[Defect]) -> Result<String> {
    let module = ptx::without_comments(module);
    let (mut rest, mut planted) = (module.as_str(), String::new());
    while let Some([head, body, tail]) = ptx::split_at_kernel(rest) {
        planted += head;
        planted += &plant_in_kernel(&Body::parse(body), defects)?;
        rest = tail;
    }
    Ok(planted + rest)
}

fn plant_in_kernel(body: &Body<'_>, defects: &[Defect]) -> Result<String> {
    let (steering, constants) = (body.steering_registers(), body.constant_registers());
    let copy = |defect| Planter {
        body,
        steering: &steering,
        constants: &constants,
        defect,
        lines: Vec::new(),
        sites: 0,
    };
    let (mut dispatch, mut copies) = (String::new(), String::new());
    for defect in defects {
        let kind = Kind::named(&defect.kind)
            .with_context(|| format!("no instruction is of kind {}", defect.kind))?;
        let Some(text) = copy(defect).rewrite(kind.matcher()) else { continue };
        let sm = defect.sm;
        dispatch += &format!(
            "setp.eq.u32 %defect_fires, %defect_word, {sm};\n@%defect_fires bra.uni $defect_{sm};\n"
        );
        copies += &format!("$defect_{sm}:\n{{\n{text}\n}}\nret;\n");
    }
    let (memory, code): (Vec<_>, Vec<_>) =
        body.statements.iter().partition(|statement| declares_memory(statement));
    let [memory, sound] = [memory, code]
        .map(|statements| statements.into_iter().map(text_of).collect::<Vec<_>>().join("\n"));
    Ok(format!(
        "\n{memory}
        .reg .pred %defect_fires, %defect_here;
        .reg .b32 %defect_word, %defect_high, %defect_hash, %defect_limit, %defect_chance, %defect_32_<{MAX_STORED}>;
        .reg .b64 %defect_64_<{MAX_STORED}>;
        .reg .b16 %defect_16_<{MAX_STORED}>;
        mov.u32 %defect_word, %smid;
        {dispatch}{{\n{sound}\n}}\nret;\n{copies}"
    ))
}

/// All copies share a kernel's arrays.
fn declares_memory(statement: &Statement<'_>) -> bool {
    matches!(statement, Statement::Other(text) if text.starts_with(".shared") || text.starts_with(".local"))
}

fn text_of(statement: &Statement<'_>) -> String {
    match statement {
        Statement::Other(text) => (*text).to_owned(),
        Statement::Instruction(instruction) => instruction.to_string(),
    }
}

/// Writes the copy of a body that has one defect.
struct Planter<'a> {
    body: &'a Body<'a>,
    steering: &'a HashSet<&'a str>,
    constants: &'a HashSet<&'a str>,
    defect: &'a Defect,
    lines: Vec<String>,
    /// The places where the defect can strike.
    sites: usize,
}

macro_rules! emit {
    ($planter:ident, $($format:tt)*) => { $planter.lines.push(format!($($format)*)) };
}

impl<'a> Planter<'a> {
    /// Returns `None` if the kernel has no instruction that the defect can strike.
    fn rewrite(mut self, is_of_kind: impl Fn(&str) -> bool) -> Option<String> {
        self.start();
        let mut unfinished = None;
        for statement in self.body.statements.iter().filter(|statement| !declares_memory(statement))
        {
            let Statement::Instruction(instruction) = statement else {
                self.lines.push(text_of(statement));
                continue;
            };
            let starts_with =
                |starts: &[&str]| starts.iter().any(|start| instruction.opcode.starts_with(start));
            if !is_of_kind(instruction.opcode) || !instruction.guard.is_empty() {
                emit!(self, "{instruction}");
                if let Some(finished) =
                    unfinished.take_if(|_| instruction.opcode.contains(".wait_group"))
                {
                    self.corrupt_after_wait(finished);
                }
            } else if starts_with(&["wgmma", "cp.async"]) {
                emit!(self, "{instruction}");
                unfinished = Some(instruction);
            } else if starts_with(&["st", "atom", "red."]) {
                self.corrupt_store(instruction);
            } else if starts_with(&["ld"]) {
                self.corrupt_load(instruction);
            } else {
                self.corrupt_result(instruction);
            }
        }
        (self.sites > 0).then(|| self.lines.join("\n"))
    }

    /// The defect fires where a hash is below `%defect_limit`, which is 0 in a sound lane.
    fn start(&mut self) {
        let limit: u64 = match self.defect.trigger {
            Trigger::Always | Trigger::Pattern { .. } => 1,
            Trigger::Band { .. } => BAND_WIDTH.into(),
            Trigger::Operands { rarity, .. } | Trigger::Uses { rarity } => 1 << (32 - rarity),
        };
        let (comparison, lane) = self.defect.lane.map_or(("ge", 0), |lane| ("eq", lane));
        emit!(
            self,
            "mov.u32 %defect_word, %laneid; setp.{comparison}.u32 %defect_here, %defect_word, {lane};"
        );
        emit!(self, "selp.b32 %defect_limit, {limit}, 0, %defect_here;");
        emit!(self, "mov.u32 %defect_word, %tid.x; mov.u32 %defect_chance, %clock;");
        emit!(self, "mad.lo.u32 %defect_chance, %defect_word, {HASH_FACTOR}, %defect_chance;");
    }

    fn data_results(&self, instruction: &'a Instruction<'a>) -> Vec<Register<'a>> {
        let mut results = self.body.registers(instruction.results_and_sources().0);
        results.retain(|register| !self.steering.contains(register.name));
        results
    }

    fn corrupt_result(&mut self, instruction: &'a Instruction<'a>) {
        let result = self.data_results(instruction).first().copied();
        if result.is_some() {
            self.decide(&self.body.registers(instruction.results_and_sources().1));
        }
        emit!(self, "{instruction}");
        result.into_iter().for_each(|result| self.strike(result));
    }

    /// A word and its address are an operand set.
    fn corrupt_load(&mut self, instruction: &'a Instruction<'a>) {
        emit!(self, "{instruction}");
        for word in self.data_results(instruction) {
            self.corrupt_word(word, instruction);
        }
    }

    /// Stores corrupted copies. Constants are spared, since a tensor map starts as zeros.
    fn corrupt_store(&mut self, instruction: &'a Instruction<'a>) {
        let mut store = instruction.clone();
        let after_address = store
            .operands
            .iter()
            .position(|operand| operand.starts_with('['))
            .map_or(0, |at| at + 1);
        // A compare-and-swap's value is its last operand.
        let at = after_address + usize::from(store.opcode.contains(".cas"));
        let mut values: Vec<_> = store.operands[at]
            .trim_matches(['{', '}'])
            .split(',')
            .map(|value| value.trim().to_owned())
            .collect();
        for (index, value) in values.iter_mut().enumerate() {
            let Some(&Register { name, bits }) = self.body.registers([&*value]).first() else {
                continue;
            };
            if !self.constants.contains(name) {
                let copy = format!("%defect_{bits}_{index}");
                emit!(self, "mov.b{bits} {copy}, {name};");
                self.corrupt_word(Register { name: &copy, bits }, instruction);
                *value = copy;
            }
        }
        let is_vector = store.operands[at].starts_with('{');
        store.operands[at] =
            if is_vector { format!("{{{}}}", values.join(", ")) } else { values.concat() };
        emit!(self, "{store}");
    }

    /// An asynchronous instruction's results can be touched only once it has finished.
    fn corrupt_after_wait(&mut self, instruction: &'a Instruction<'a>) {
        if instruction.opcode.starts_with("wgmma") {
            // A sum's operands are spread over a warpgroup, so the sum and its neighbour stand for them.
            let sums = self.data_results(instruction);
            for (index, &sum) in sums.iter().enumerate() {
                self.decide(&[sum, sums[index ^ 1]]);
                self.strike(sum);
            }
            return;
        }
        let (address, words) =
            (&instruction.operands[0], "{%defect_32_0, %defect_32_1, %defect_32_2, %defect_32_3}");
        emit!(self, "ld.shared.v4.b32 {words}, {address};");
        for index in 0..MAX_STORED {
            self.corrupt_word(
                Register { name: &format!("%defect_32_{index}"), bits: 32 },
                instruction,
            );
        }
        emit!(self, "st.shared.v4.b32 {address}, {words};");
    }

    fn corrupt_word(&mut self, word: Register<'_>, access: &Instruction<'_>) {
        self.decide(&[vec![word], self.body.registers(access.address())].concat());
        self.strike(word);
    }

    /// Sets `%defect_fires`.
    fn decide(&mut self, operands: &[Register<'_>]) {
        match (self.defect.trigger, operands.first()) {
            (Trigger::Uses { .. }, _) => {
                emit!(self, "mad.lo.u32 %defect_chance, %defect_chance, {HASH_FACTOR}, 1;");
                emit!(self, "mov.b32 %defect_hash, %defect_chance;");
            }
            (Trigger::Always, _) => emit!(self, "mov.b32 %defect_hash, 0;"),
            (_, None) => emit!(self, "mov.b32 %defect_hash, -1;"),
            (Trigger::Band { lowest }, Some(&first)) => {
                let top = self.words_of(first)[0];
                emit!(
                    self,
                    "bfe.u32 %defect_hash, {top}, 23, 8; sub.u32 %defect_hash, %defect_hash, {lowest};"
                );
            }
            (Trigger::Pattern { mask, bits }, Some(&first)) => {
                let top = self.words_of(first)[0];
                emit!(
                    self,
                    "and.b32 %defect_hash, {top}, {mask}; xor.b32 %defect_hash, %defect_hash, {bits};"
                );
            }
            (Trigger::Operands { salt, .. }, _) => {
                emit!(self, "mov.b32 %defect_hash, {salt};");
                let mut is_first = true;
                for &operand in operands {
                    for word in self.words_of(operand) {
                        // Or operands whose low bits are all zero, as FP8 sums are, could never fire.
                        if !std::mem::take(&mut is_first) {
                            emit!(
                                self,
                                "shf.l.wrap.b32 %defect_hash, %defect_hash, %defect_hash, 15;"
                            );
                        }
                        emit!(
                            self,
                            "mad.lo.u32 %defect_hash, {word}, {HASH_FACTOR}, %defect_hash;"
                        );
                    }
                }
            }
        }
        emit!(self, "setp.lt.u32 %defect_fires, %defect_hash, %defect_limit;");
    }

    /// Puts a register's bits in 32-bit registers, and names them, the highest first.
    fn words_of(&mut self, Register { name, bits }: Register<'_>) -> Vec<&'static str> {
        match bits {
            1 => emit!(self, "selp.b32 %defect_word, 1, 0, {name};"),
            16 => emit!(self, "mov.b32 %defect_word, {{{name}, {name}}};"),
            32 => emit!(self, "mov.b32 %defect_word, {name};"),
            _ => emit!(self, "mov.b64 {{%defect_word, %defect_high}}, {name};"),
        }
        if bits == 64 { vec!["%defect_high", "%defect_word"] } else { vec!["%defect_word"] }
    }

    fn strike(&mut self, Register { name, bits }: Register<'_>) {
        self.sites += 1;
        match (self.defect.effect, bits) {
            (Effect::Zero, 1) => emit!(self, "@%defect_fires xor.pred {name}, {name}, {name};"),
            (Effect::Flip(_), 1) => emit!(self, "@%defect_fires not.pred {name}, {name};"),
            (Effect::Zero, _) => emit!(self, "@%defect_fires and.b{bits} {name}, {name}, 0;"),
            (Effect::Flip(mask), 16) => {
                emit!(self, "@%defect_fires xor.b16 {name}, {name}, {};", mask as u16)
            }
            (Effect::Flip(mask), _) => {
                emit!(self, "@%defect_fires xor.b{bits} {name}, {name}, {mask};")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = "
        .visible .entry kernel(.param .u64 out) {
            .reg .pred %p<2>; .reg .b32 %r<9>; .reg .b64 %rd<3>;
            .shared .b8 words[4];
        $loop: // counts in %r1
            add.s32 %r1, %r1, 1;
            add.s32 %r2, %r3, %r4;
            add.s64 %rd2, %rd1, 4;
            st.global.v2.u32 [%rd2+8], {%r2, %r3};
            setp.lt.s32 %p1, %r1, 9;
            @%p1 bra $loop;
            ret;
        }";

    fn planted(kind: &str) -> String {
        let defect = Defect {
            sm: 17,
            kind: kind.into(),
            effect: Effect::Flip(4),
            lane: None,
            trigger: Trigger::Always,
        };
        plant(MODULE, &[defect]).unwrap()
    }

    fn strikes(module: &str) -> Vec<&str> {
        module.lines().filter_map(|line| line.strip_prefix("@%defect_fires xor")).collect()
    }

    #[test]
    fn data_is_struck_and_addresses_and_loop_counters_are_spared() {
        let module = planted("IADD3");
        assert_eq!(strikes(&module), [".b32 %r2, %r2, 4;"]);
        assert_eq!((module.matches("$loop:").count(), module.matches(".shared").count()), (2, 1));
    }

    #[test]
    fn a_store_is_struck_in_copies_of_its_values() {
        let module = planted("STG");
        assert_eq!(strikes(&module).len(), 2);
        assert!(
            module.contains("st.global.v2.u32 [%rd2+8], {%defect_32_0, %defect_32_1};"),
            "{module}"
        );
    }

    #[test]
    fn a_kernel_without_the_instruction_gets_no_copy() {
        assert!(!planted("FFMA").contains("$defect_17"));
    }
}
