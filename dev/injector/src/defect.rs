//! A modelled defect, and how defects are drawn.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::kinds::{self, Kind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Defect {
    pub sm: u32,
    /// The name of a [`Kind`].
    pub kind: String,
    pub effect: Effect,
    /// `None` is every lane.
    pub lane: Option<u32>,
    pub trigger: Trigger,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Zero,
    /// The bits of the mask are inverted.
    Flip(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trigger {
    Always,
    /// The first operand's f32 exponent is one of [`BAND_WIDTH`], from this one on.
    Band {
        lowest: u32,
    },
    /// The first operand has `bits` under `mask`.
    Pattern {
        mask: u32,
        bits: u32,
    },
    /// One operand set in 2^`rarity`, and always the same ones.
    Operands {
        rarity: u32,
        salt: u32,
    },
    /// One use in 2^`rarity`, by chance, so that a replay does not repeat it.
    Uses {
        rarity: u32,
    },
}

pub const BAND_WIDTH: u32 = 8;
const PATTERN_BITS: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TriggerKind {
    /// Every use.
    Always,
    /// Eight of the first operand's 256 exponents.
    Band,
    /// Twelve bits of the first operand.
    Pattern,
    /// One operand set in 2^RARITY.
    Operands,
    /// One use in 2^RARITY, by chance.
    Uses,
}

impl Defect {
    /// Each kind of instruction of the training step is as likely as any other that the trigger can fire in.
    pub fn draw(random: &mut fastrand::Rng, trigger: TriggerKind, rarity: u32) -> Self {
        let needs_wide_operands = !matches!(trigger, TriggerKind::Always | TriggerKind::Uses);
        let can_fire = |kind: &&Kind| kind.has_wide_operands || !needs_wide_operands;
        let kinds: Vec<_> = kinds::of_training_step().filter(can_fire).collect();
        let kind = kinds[random.usize(..kinds.len())].name.to_owned();
        // Half of the corruptions in NVIDIA's gate-level simulations are zeroed values.
        let effect = match random.u32(..4) {
            0 => Effect::Flip(1),
            1 => Effect::Flip(random_bits(random, 2) | random_bits(random, 3) << 16),
            _ => Effect::Zero,
        };
        let lane = random.bool().then(|| random.u32(..32));
        let trigger = match trigger {
            TriggerKind::Always => Trigger::Always,
            TriggerKind::Band => Trigger::Band { lowest: random.u32(..256 - BAND_WIDTH) },
            TriggerKind::Pattern => {
                let mask = random_bits(random, PATTERN_BITS / 2)
                    | random_bits(random, PATTERN_BITS / 2) << 16;
                Trigger::Pattern { mask, bits: random.u32(..) & mask }
            }
            TriggerKind::Operands => Trigger::Operands { rarity, salt: random.u32(..) },
            TriggerKind::Uses => Trigger::Uses { rarity },
        };
        Self { sm: 0, kind, effect, lane, trigger }
    }
}

/// `count` of the low 16 bits.
fn random_bits(random: &mut fastrand::Rng, count: u32) -> u32 {
    random.choose_multiple(0..16, count as usize).into_iter().map(|bit| 1 << bit).sum()
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on SM {}, ", self.kind, self.sm)?;
        match self.lane {
            Some(lane) => write!(f, "lane {lane}, ")?,
            None => f.write_str("all lanes, ")?,
        }
        match self.effect {
            Effect::Zero => f.write_str("zeroed, ")?,
            Effect::Flip(mask) => write!(f, "xor {mask:#x}, ")?,
        }
        match self.trigger {
            Trigger::Always => f.write_str("always"),
            Trigger::Band { lowest } => {
                write!(f, "exponents {lowest} to {}", lowest + BAND_WIDTH - 1)
            }
            Trigger::Pattern { mask, bits } => write!(f, "when operand & {mask:#x} is {bits:#x}"),
            Trigger::Operands { rarity, .. } => write!(f, "one operand set in 2^{rarity}"),
            Trigger::Uses { rarity } => write!(f, "one use in 2^{rarity}"),
        }
    }
}
