//! As much of PTX's syntax as NVRTC's output for our kernels needs.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

#[derive(Clone, Debug)]
pub enum Statement<'a> {
    /// A brace, a label or a declaration.
    Other(&'a str),
    Instruction(Instruction<'a>),
}

#[derive(Clone, Debug)]
pub struct Instruction<'a> {
    /// As in `@!%p1`, or empty.
    pub guard: &'a str,
    pub opcode: &'a str,
    pub operands: Vec<String>,
}

impl fmt::Display for Instruction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {};", self.guard, self.opcode, self.operands.join(", "))
    }
}

impl<'a> Instruction<'a> {
    fn parse(text: &'a str) -> Self {
        let word = |text: &'a str| {
            text.split_once(char::is_whitespace)
                .map_or((text, ""), |(word, rest)| (word, rest.trim()))
        };
        let (guard, text) = if text.starts_with('@') { word(text) } else { ("", text) };
        let (opcode, operands) = word(text);
        let mut depth = 0;
        let is_separator = |character| {
            depth += i32::from(matches!(character, '{' | '['))
                - i32::from(matches!(character, '}' | ']'));
            character == ',' && depth == 0
        };
        let operands =
            operands.split(is_separator).map(str::trim).filter(|operand| !operand.is_empty());
        Self { guard, opcode, operands: operands.map(String::from).collect() }
    }

    /// The operands that it writes, which are one or none, and those that it reads.
    pub fn results_and_sources(&self) -> (&[String], &[String]) {
        let writes = self.operands.first().is_some_and(|first| !first.starts_with('['));
        self.operands.split_at(usize::from(writes))
    }

    pub fn address(&self) -> Option<&String> {
        self.operands.iter().find(|operand| operand.starts_with('['))
    }
}

/// The body of one kernel.
pub struct Body<'a> {
    pub statements: Vec<Statement<'a>>,
    /// The bits of each register, by its name or, for a numbered range, by its prefix.
    widths: HashMap<&'a str, u32>,
}

impl<'a> Body<'a> {
    /// `text` has no comments.
    pub fn parse(mut text: &'a str) -> Self {
        let mut body = Self { statements: Vec::new(), widths: HashMap::new() };
        loop {
            text = text.trim_start();
            let first_word = text.split_whitespace().next().unwrap_or_default();
            let length = match first_word.chars().next() {
                None => return body,
                Some('{' | '}') => 1,
                _ if first_word.ends_with(':') => first_word.len(),
                _ => text.find(';').map_or(text.len(), |end| end + 1),
            };
            let (statement, rest) = text.split_at(length);
            body.push(statement);
            text = rest;
        }
    }

    fn push(&mut self, text: &'a str) {
        if let Some(declaration) = text.strip_prefix(".reg") {
            let mut words =
                declaration.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty());
            // Only `.pred` has no digits.
            let bits = words.next().and_then(|kind| kind.get(2..)?.parse().ok()).unwrap_or(1);
            self.widths
                .extend(words.filter_map(|name| name.split('<').next()).map(|name| (name, bits)));
        }
        self.statements.push(match text.strip_suffix(';').filter(|_| !text.starts_with('.')) {
            Some(instruction) => Statement::Instruction(Instruction::parse(instruction)),
            None => Statement::Other(text),
        });
    }

    pub fn instructions(&self) -> impl DoubleEndedIterator<Item = &Instruction<'a>> {
        self.statements.iter().filter_map(|statement| match statement {
            Statement::Instruction(instruction) => Some(instruction),
            Statement::Other(_) => None,
        })
    }

    /// The registers that some operands name.
    pub fn registers<'b>(
        &self,
        operands: impl IntoIterator<Item = &'b (impl AsRef<str> + ?Sized + 'b)>,
    ) -> Vec<Register<'b>> {
        let is_separator =
            |character: char| !(character.is_alphanumeric() || "%_.$".contains(character));
        let register = |name: &'b str| {
            let prefix = name.trim_end_matches(|character: char| character.is_ascii_digit());
            Some(Register { name, bits: *self.widths.get(name).or(self.widths.get(prefix))? })
        };
        operands
            .into_iter()
            .flat_map(|operand| operand.as_ref().split(is_separator))
            .filter_map(register)
            .collect()
    }

    /// The registers whose values reach an address or a branch. A wrong one would crash or hang the
    /// kernel, which is no silent corruption, and would hide every other defect of the run.
    pub fn steering_registers(&self) -> HashSet<&str> {
        let mut steering = HashSet::new();
        for instruction in self.instructions() {
            let opcode = instruction.opcode;
            let is_control = ["bar", "mbarrier", "tensormap", "cp."]
                .iter()
                .any(|start| opcode.starts_with(start));
            let steers = |operand: &&String| is_control || operand.starts_with('[');
            let mut registers = self.registers(instruction.operands.iter().filter(steers));
            registers.extend(self.registers([instruction.guard]));
            if opcode.starts_with("wgmma") {
                // Its 64-bit operands describe where matrices lie.
                registers.extend(
                    self.registers(&instruction.operands)
                        .into_iter()
                        .filter(|register| register.bits == 64),
                );
            }
            steering.extend(registers.into_iter().map(|register| register.name));
        }
        loop {
            let known = steering.len();
            for (results, sources) in
                self.instructions().rev().map(Instruction::results_and_sources)
            {
                if self.registers(results).iter().any(|register| steering.contains(register.name)) {
                    steering
                        .extend(self.registers(sources).into_iter().map(|register| register.name));
                }
            }
            if steering.len() == known {
                return steering;
            }
        }
    }

    /// The registers that only ever hold a literal.
    pub fn constant_registers(&self) -> HashSet<&str> {
        let mut is_constant = HashMap::new();
        for instruction in self.instructions() {
            let (results, sources) = instruction.results_and_sources();
            let is_literal = instruction.opcode.starts_with("mov")
                && sources.iter().all(|source| source.parse::<i64>().is_ok());
            for register in self.registers(results) {
                *is_constant.entry(register.name).or_insert(true) &= is_literal;
            }
        }
        is_constant
            .into_iter()
            .filter_map(|(name, is_constant)| is_constant.then_some(name))
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register<'a> {
    pub name: &'a str,
    /// 1 for a predicate.
    pub bits: u32,
}

pub fn without_comments(ptx: &str) -> String {
    ptx.lines().flat_map(|line| [line.split("//").next().unwrap_or_default(), "\n"]).collect()
}

/// Splits a module into what comes up to its first kernel's opening brace, that kernel's body, and the rest.
pub fn split_at_kernel(module: &str) -> Option<[&str; 3]> {
    let entry = module.find(".entry")?;
    let start = entry + module[entry..].find('{')? + 1;
    let mut depth = 1;
    let length = module[start..].find(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth == 0
    })?;
    Some([&module[..start], &module[start..start + length], &module[start + length..]])
}
