//! Why a request was refused, and how to put it right.

use gpufarm_model::text::counted;
use gpufarm_model::{Denial, Refusal, SelectError, Unmatched, hostlist};

use super::nearest;

fn quoted(unmatched: &Unmatched) -> String {
    format!("{:?}{}", unmatched.name, nearest(unmatched.nearest.as_ref()))
}

pub fn selection(error: &SelectError) -> String {
    use SelectError::*;
    match error {
        Pattern { .. } | UnknownParam { .. } => format!("{error}: `farmctl suites` lists them"),
        Nothing { .. } => format!("{error}: leave out --profile or that --suite"),
        Metric { .. } => format!("{error}: `farmctl suites --format json` lists the metrics"),
        _ => error.to_string(),
    }
}

pub fn refusal(refusal: &Refusal) -> String {
    use Refusal::*;
    let no_labels = |labels: &str| {
        format!("no selected node has the labels {labels}: `farmctl nodes` lists each node's")
    };
    match refusal {
        Selection(error) => selection(error),
        LimitExceeded(error) => error.to_string(),
        Invalid(error) => error.to_string(),
        QueueFull(runs) => {
            format!("{runs} runs are waiting already: wait for some to end, or cancel them")
        }
        NoSuchLabels(labels) => no_labels(labels),
        NoSuchQuotaLabel(label) => {
            no_labels(&format!("{}{}", label.name, nearest(label.nearest.as_ref())))
        }
        NoSuchDevice(device) => {
            format!("no selected node has a device {}: `farmctl nodes` lists them", quoted(device))
        }
        NoSuchModel(filter) => {
            format!("no device of the farm has {filter}: `farmctl nodes` lists each node's")
        }
        NoSuchCase(case) => {
            format!("no case matches {}: `farmctl suites` lists them", quoted(case))
        }
        NoSuchSubject(subject) => {
            format!("there is no node or device {}: `farmctl nodes` lists them", quoted(subject))
        }
        NoSuchWaiver(number) => {
            format!("there is no waiver {number:?}: `farmctl waivers` lists them")
        }
        AmbiguousDevice { name, matches } => {
            format!("{matches} devices answer to {name:?}: give a whole id")
        }
        DeadlineTooShort => {
            "the deadline is shorter than the duration, so the run could never pass: lengthen it"
                .into()
        }
        PacingOfNoNodes => "--canary and --max-parallel take at least one node".into(),
        CanaryWithOnce => {
            "--coverage once runs no case twice, so it has no use for --canary".into()
        }
        FabricWithOnce => {
            "the fabric between nodes is tested on every node: leave out --coverage once".into()
        }
        StillRunning(run) => format!("run {run} has not ended: wait for it, or cancel it"),
        NothingToRepeat(run) => format!(
            "nothing of run {run} failed or was left out on these nodes, so there is nothing to \
             repeat"
        ),
        Pruned(run) => format!(
            "retention has removed results of run {run}, so what it left out is no longer known: \
             submit it anew"
        ),
        NeedsReason => "give a --reason, of up to 1000 bytes".into(),
        HoldNeedsNode(nodes) => {
            format!("only a whole node can be held: name {}", hostlist::fold(nodes))
        }
        WaiverNeedsOwner => "give the waiver an --owner".into(),
        WaiverExpired(at) => {
            format!("the waiver would have expired at {at}: give a later --expires")
        }
        TooManyWaivers(node, count) => format!("{node} has {count} waivers already: revoke some"),
        TooManySerials { node, serials, gpus } => format!(
            "{node} would have {} for {}: give its serials too",
            counted(*serials, "serial"),
            counted(*gpus, "GPU")
        ),
        SerialTwice { serial, nodes: [first, second] } => format!(
            "{first} and {second} would both have the serial {serial}: if the board has moved, import \
             the rows of both nodes together"
        ),
        DeclaredTwice(node) => format!("{node} is declared twice: keep one of its rows"),
        TooManyNodes => {
            "the inventory has over 100,000 nodes: split the fleet between coordinators".into()
        }
    }
}

pub fn denial(denial: &Denial) -> String {
    use Denial::*;
    match denial {
        Revoked(who) => {
            format!("the certificate of {who} was revoked: enrol again, with a new token")
        }
        Superseded(who) => format!(
            "{who} is enrolled with another key: enrol again, with a token made with --replace"
        ),
        Expired(who) => format!("the certificate of {who} has expired"),
        BadToken => {
            "the join token is unknown, revoked or expired: make another with `farmctl pki token`"
                .into()
        }
        NotGranted(grant) => format!(
            "the join token is for {grant} only: a node gives its own to `farmctl agent --join`, \
             and a person theirs to `farmctl pki join`"
        ),
        Taken(who) => format!(
            "{who} is enrolled already: a newcomer takes another name, and a holder that has lost \
             its key needs a token made with --replace"
        ),
        StaleToken(who) => {
            format!("{who} was revoked after this join token was made: make a new one")
        }
        Invalid(error) => error.to_string(),
        ReplaceNeedsNodes => "a token that replaces nodes must name them: give --nodes".into(),
        AgentTokenForPerson => "a token for agents names nodes, and no person".into(),
        TokenLifetime => {
            "a token must expire within a year from now: give another --expires".into()
        }
        IssuedBySite => "the site issued this certificate, and only the site can renew it".into(),
        HasCertificate(who) => format!("{who} has a certificate: give the password another name"),
        NoSuchToken => "no token has that id: `farmctl pki list` shows them".into(),
        NoSuchMember { who, nearest: known } => format!(
            "the farm has never seen {who}{}: --unseen revokes it all the same",
            nearest(known.as_ref())
        ),
    }
}
