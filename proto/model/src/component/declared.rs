//! The labels that say what each of a node's GPUs should have. An inventory or the agent gives them.

use crate::{Invalid, Labels};

/// What is left unset is inferred from the board, its neighbours and the fleet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Declared {
    /// NVLink or xGMI.
    pub links: Option<u32>,
    pub pcie_width: Option<u32>,
    /// In watts.
    pub power_limit: Option<u32>,
}

impl Declared {
    pub const LABELS: [&str; 3] = ["expected_links", "expected_pcie_width", "expected_power_limit"];

    pub fn of(labels: &Labels) -> Result<Self, Invalid> {
        let read = |key: &'static str| {
            let Some(text) = labels.get(key) else { return Ok(None) };
            // As in `x16`, `700 W`, or a spreadsheet's `18.0`.
            let bare = text.trim_matches(['x', 'X', 'w', 'W', ' ']);
            let number = bare.strip_suffix(".0").unwrap_or(bare).parse();
            number.map(Some).map_err(|_| Invalid::new(key, text, "give a whole number"))
        };
        let [links, pcie_width, power_limit] = Self::LABELS.map(read);
        Ok(Self { links: links?, pcie_width: pcie_width?, power_limit: power_limit? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_have_its_unit_but_must_be_a_number() {
        let of = |key: &str, value: &str| Declared::of(&[(key.into(), value.into())].into());
        assert_eq!(of("expected_pcie_width", "x8").unwrap().pcie_width, Some(8));
        assert_eq!(of("expected_power_limit", "700 W").unwrap().power_limit, Some(700));
        assert_eq!(of("links", "many").unwrap(), Declared::default());
        assert!(of("expected_links", "all").unwrap_err().to_string().contains("whole number"));
    }
}
