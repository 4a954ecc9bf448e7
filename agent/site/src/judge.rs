//! From what a command said and how it ended, to an outcome. Whatever is in doubt is `error`.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::LazyLock;

use gpufarm_model::text::{clip, counted, keep_end};
use gpufarm_model::{Better, Cause, Observation, Outcome, Scope};
use regex_lite::Regex;

use crate::SiteTest;
use crate::declaration::{Metric, OutcomeSource, Pattern};
use crate::report::Report;

/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV. A runtime aborts its process on a GPU's fault.
const OWN_SIGNALS: [i32; 5] = [4, 6, 7, 8, 11];
const LINE_KEPT: usize = 250;

/// What matters of a command's output. It takes a line at a time, so any amount may pass through.
#[derive(Debug)]
pub struct Transcript<'a> {
    test: &'a SiteTest,
    /// The places of the `pass` patterns that have matched.
    passes: BTreeSet<usize>,
    first_omission: Option<String>,
    /// The end of the output.
    tail: String,
    first_failure: Option<String>,
    last_line: String,
    figures: BTreeMap<String, f64>,
    /// Why some of it is missing.
    gap: Option<&'static str>,
}

fn kept(line: &str) -> String {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").expect("a valid pattern"));
    let mut line = COLOUR.replace_all(line, "").split_whitespace().collect::<Vec<_>>().join(" ");
    clip(&mut line, LINE_KEPT);
    line
}

impl<'a> Transcript<'a> {
    pub fn new(test: &'a SiteTest) -> Self {
        let (passes, first_omission, tail, first_failure, last_line, figures, gap) =
            Default::default();
        Self { test, passes, first_omission, tail, first_failure, last_line, figures, gap }
    }

    pub fn hear(&mut self, line: &str) {
        let line = line.trim_end();
        self.tail.extend([line, "\n"]);
        if self.tail.len() > 2 * Observation::OUTPUT_BYTES {
            keep_end(&mut self.tail, Observation::OUTPUT_BYTES);
        }
        if let OutcomeSource::Patterns { pass, fail, incomplete, .. } = &self.test.file.outcome {
            let matching =
                pass.0.iter().enumerate().filter(|(_, Pattern(regex))| regex.is_match(line));
            self.passes.extend(matching.map(|(place, _)| place));
            for (first, patterns) in
                [(&mut self.first_failure, fail), (&mut self.first_omission, incomplete)]
            {
                if first.is_none() && patterns.match_any(line) {
                    *first = Some(kept(line));
                }
            }
        }
        for metric in &self.test.file.metrics {
            let found =
                metric.pattern.as_ref().and_then(|Pattern(regex)| regex.captures(line)?.get(1));
            found.into_iter().for_each(|text| self.measure(metric, text.as_str()));
        }
        if !line.is_empty() {
            self.last_line = kept(line);
        }
    }

    /// Notes that some output was not heard, which rules a pass out.
    pub fn miss(&mut self, why: &'static str) {
        self.gap = Some(why);
    }

    /// Of several values, the worst counts. What is no number at all counts as missing.
    fn measure(&mut self, metric: &Metric, text: &str) {
        let value = text.trim().parse().unwrap_or(f64::NAN);
        let known = self.figures.entry(metric.name.clone()).or_insert(value);
        *known = match metric.better {
            _ if !(known.is_finite() && value.is_finite()) => f64::NAN,
            Better::Higher => known.min(value),
            Better::Lower => known.max(value),
            Better::Neither => value,
        };
    }

    /// `xml` is the report, or why there is none.
    pub fn judge(mut self, status: ExitStatus, xml: Result<String, String>) -> Observation {
        let report = matches!(self.test.file.outcome, OutcomeSource::Xml {})
            .then(|| xml.and_then(|xml| Report::parse(&xml)));
        let mut seen = Observation::pass();
        if let Some(Ok(report)) = &report {
            for metric in &self.test.file.metrics {
                let own = report
                    .properties
                    .iter()
                    .filter(|(key, _)| Some(key) == metric.property.as_ref());
                own.for_each(|(_, text)| self.measure(metric, text));
            }
            let Report { passed, skipped, failed, .. } = report;
            let counts = format!("{passed} passed, {} failed, {skipped} skipped", failed.len());
            seen.details.insert("tests".into(), counts);
        }
        let is_crash = status.signal().is_some_and(|signal| OWN_SIGNALS.contains(&signal));
        if let Some(message) = self.failure(status, report.as_ref()) {
            (seen.outcome, seen.cause, seen.message) =
                (Outcome::Fail, Some(Cause::SiteTest), message);
        } else if is_crash {
            seen = Observation::new(Outcome::Crash, format!("the command died ({status})"));
        } else if let Some(doubt) = self.doubt(status, report.as_ref()) {
            let said = if self.last_line.is_empty() { "" } else { "; it said: " };
            (seen.outcome, seen.message) =
                (Outcome::Error, format!("{doubt}{said}{}", self.last_line));
        } else {
            seen.metrics = self.figures;
        }
        if seen.outcome.is_failure() && !self.last_line.is_empty() {
            // Not in the message, by which alike failures on other devices are known.
            seen.details.insert("last_line".into(), self.last_line);
        }
        self.test.lay_blame(seen.with_output(self.tail))
    }

    fn failure(
        &self,
        status: ExitStatus,
        report: Option<&Result<Report, String>>,
    ) -> Option<String> {
        let by_code = |failing: &BTreeSet<u8>| {
            let code = u8::try_from(status.code()?).ok().filter(|code| failing.contains(code))?;
            Some(format!("the command exited with {code}"))
        };
        match (&self.test.file.outcome, report) {
            (OutcomeSource::ExitCode { fail }, _) => by_code(fail),
            (OutcomeSource::Patterns { fail_codes, .. }, _) => {
                self.first_failure.clone().or_else(|| by_code(fail_codes))
            }
            (_, Some(Ok(Report { failed, .. }))) => {
                let first = kept(failed.first()?);
                Some(format!("{} failed, such as {first}", counted(failed.len(), "test")))
            }
            _ => None,
        }
    }

    /// Why it is no pass, though nothing failed.
    fn doubt(&self, status: ExitStatus, report: Option<&Result<Report, String>>) -> Option<String> {
        // A rate of zero is what a tool prints when it has had nothing to measure.
        let is_read = |metric: &&Metric| {
            let is_measured =
                |&v: &f64| v.is_finite() && (v != 0.0 || metric.better != Better::Higher);
            self.figures.get(&metric.name).is_some_and(is_measured)
        };
        Some(match (&self.test.file.outcome, report, self.gap) {
            _ if !status.success() => {
                format!("the command told of no failure, but ended with {status}")
            }
            (.., Some(gap)) => format!("the command's output is cut short, since {gap}"),
            (_, Some(Err(why)), _) => format!("the command ended, but {why}"),
            (_, Some(Ok(report)), _) if report.has_errors => "its report tells of errors".into(),
            (_, Some(Ok(report)), _) if report.passed == 0 => "the command ran no test".into(),
            _ if let Some(line) = &self.first_omission => {
                format!("the command left a part out ({line})")
            }
            (OutcomeSource::Patterns { .. }, ..) if self.passes.is_empty() => {
                "no line of the command's output matches `pass` or `fail`".into()
            }
            (OutcomeSource::Patterns { pass, .. }, ..) if self.passes.len() < pass.0.len() => {
                "the command's output matches only some of the patterns in `pass`".into()
            }
            _ => {
                let metric = self.test.file.metrics.iter().find(|metric| !is_read(metric))?;
                format!("the command gave no number for {}, or measured nothing", metric.name)
            }
        })
    }
}

impl SiteTest {
    /// The hang or crash of a command on several devices is no one device's, so it is a failure like any other.
    pub fn lay_blame(&self, seen: Observation) -> Observation {
        match self.scope() {
            Scope::Node | Scope::Pair | Scope::Group if seen.outcome.is_failure() => {
                Observation { outcome: Outcome::Fail, cause: Some(Cause::SiteTest), ..seen }
            }
            _ => seen,
        }
    }
}
