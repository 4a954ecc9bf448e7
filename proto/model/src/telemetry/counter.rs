//! The error counters of ports, PCIe devices and memory.

use std::collections::BTreeMap;

use crate::str_enum;

str_enum! {
    /// A port's counters have the names of their files in sysfs.
    pub enum Counter as "error counter" {
        LinkDowned = "link_downed",
        LinkErrorRecovery = "link_error_recovery",
        SymbolError = "symbol_error",
        ReceiveErrors = "port_rcv_errors",
        LinkIntegrity = "local_link_integrity_errors",
        BufferOverrun = "excessive_buffer_overrun_errors",
        TransmitDiscards = "port_xmit_discards",
        AckTimeout = "local_ack_timeout_err",
        SequenceError = "packet_seq_err",
        Drops = "rx_drops",
        RetransmitTimeouts = "retrans_timeout_events",
        CrcErrors = "rx_crc_errors",
        CarrierLosses = "carrier_down_count",
        Corrected = "corrected",
        Uncorrected = "uncorrected",
    }
}

impl Counter {
    pub fn is_link_loss(self) -> bool {
        matches!(self, Self::LinkDowned | Self::CarrierLosses)
    }

    /// Whether a sound part counts these too, under congestion or when a peer dies.
    pub fn is_innocent(self) -> bool {
        use Counter::*;
        matches!(self, TransmitDiscards | AckTimeout | SequenceError | Drops | RetransmitTimeouts)
    }

    /// The value at which it stops counting: InfiniBand gives some only a few bits.
    pub fn ceiling(self) -> Option<u64> {
        match self {
            Self::LinkIntegrity | Self::BufferOverrun => Some(0xf),
            Self::LinkDowned | Self::LinkErrorRecovery => Some(0xff),
            Self::SymbolError | Self::ReceiveErrors | Self::TransmitDiscards => Some(0xffff),
            _ => None,
        }
    }
}

/// A counter that could not be read is absent, and never zero.
pub type Counters = BTreeMap<Counter, u64>;

/// The counters that rose, and by how much. One that fell was reset, and has counted from zero.
pub fn rises(before: &Counters, after: &Counters) -> Counters {
    let rise = |(&counter, &now): (&Counter, &u64)| {
        Some((counter, now.checked_sub(*before.get(&counter)?).unwrap_or(now)))
    };
    after.iter().filter_map(rise).filter(|&(_, rise)| rise > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::Counter::*;
    use super::*;

    #[test]
    fn a_reset_counts_from_zero_and_a_first_reading_is_no_rise() {
        let before = [(LinkDowned, 200), (SymbolError, 5), (ReceiveErrors, 9)].into();
        let after = [(LinkDowned, 2), (SymbolError, 8), (ReceiveErrors, 9), (AckTimeout, 70)];
        assert_eq!(rises(&before, &after.into()), [(LinkDowned, 2), (SymbolError, 3)].into());
    }
}
