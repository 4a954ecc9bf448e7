//! JUnit's XML, and GoogleTest's, which is a dialect of it.

use roxmltree::{Document, Node};

#[derive(Debug, Default)]
pub(crate) struct Report {
    pub passed: usize,
    pub skipped: usize,
    /// Each as its name and the start of its message.
    pub failed: Vec<String>,
    /// Whether a test, or a suite's own count, tells of trouble that is no failure of a test.
    pub has_errors: bool,
    /// Names and values. Older GoogleTests make them attributes of the test.
    pub properties: Vec<(String, String)>,
}

impl Report {
    pub fn parse(xml: &str) -> Result<Self, String> {
        let document = Document::parse(xml.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("its report is cut short, or is no XML ({error})"))?;
        if !matches!(document.root_element().tag_name().name(), "testsuites" | "testsuite") {
            return Err("its report is neither JUnit's nor GoogleTest's".into());
        }
        let mut report = Self::default();
        for node in document.descendants() {
            let is_counted = |name| node.attribute(name).is_some_and(|count| count.trim() != "0");
            match node.tag_name().name() {
                "testsuites" | "testsuite" => {
                    report.has_errors |= is_counted("failures") || is_counted("errors");
                }
                "testcase" => report.add(node),
                "error" | "failure" => report.has_errors = true,
                "property" => {
                    let property = node.attribute("name").zip(node.attribute("value"));
                    report.properties.extend(property.map(|(key, text)| (key.into(), text.into())));
                }
                _ => {}
            }
        }
        Ok(report)
    }

    fn add(&mut self, test: Node<'_, '_>) {
        let child = |name| test.children().find(|child| child.has_tag_name(name));
        let was_left_out = ["status", "result"].into_iter().any(|name| {
            matches!(test.attribute(name), Some("notrun" | "disabled" | "skipped" | "suppressed"))
        });
        if let Some(failure) = child("failure") {
            let name = ["classname", "name"].into_iter().filter_map(|part| test.attribute(part));
            let message = failure.attribute("message").or(failure.text()).unwrap_or_default();
            let words: Vec<_> = message.split_whitespace().take(40).collect();
            self.failed.push(format!(
                "{}: {}",
                name.collect::<Vec<_>>().join("."),
                words.join(" ")
            ));
        } else if was_left_out || child("skipped").is_some() {
            self.skipped += 1;
        } else {
            self.passed += 1;
        }
        self.properties.extend(test.attributes().map(|a| (a.name().into(), a.value().into())));
    }
}
