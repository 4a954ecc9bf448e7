//! Links between pages, and the paths that pages name.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::*;

fn anchors(page: &str) -> Vec<String> {
    let (mut headings, mut open) = (Vec::new(), None::<String>);
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => open = Some(String::new()),
            Event::Text(text) | Event::Code(text) => open.iter_mut().for_each(|all| *all += &text),
            Event::End(TagEnd::Heading(_)) => headings.extend(open.take().as_deref().map(anchor)),
            _ => {}
        }
    }
    headings
}

fn targets(page: &str) -> Vec<String> {
    let target = |event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.into_string())
        }
        _ => None,
    };
    Parser::new_ext(page, Options::ENABLE_TABLES).filter_map(target).collect()
}

#[test]
fn every_link_leads_to_a_file_and_to_one_heading() {
    let mut broken = Vec::new();
    let mut headings = std::collections::BTreeMap::new();
    for page in pages() {
        for target in targets(&read(&page)).iter().filter(|target| !target.contains("://")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let mut is_headed = || {
                let all = headings.entry(file.clone()).or_insert_with(|| anchors(&read(&file)));
                all.iter().filter(|own| *own == heading).count() == 1
            };
            if !(Path::new(ROOT).join(&file).exists() && (heading.is_empty() || is_headed())) {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert_none(&broken);
}

#[test]
fn the_readme_leads_to_every_page() {
    let listed = targets(&read("README.md"));
    let mut unlisted: Vec<_> = pages()[1..].iter().map(|page| page.display().to_string()).collect();
    unlisted.retain(|page| !listed.contains(page));
    assert_none(&unlisted);
}

#[test]
fn every_path_on_the_architectures_page_exists() {
    let page = read("docs/contributing/architecture.md");
    let paths = Parser::new(&page).filter_map(|event| match event {
        Event::Code(code) if code.contains('/') && !code.contains(' ') => Some(code.into_string()),
        _ => None,
    });
    assert_none(&Vec::from_iter(paths.filter(|path| !Path::new(ROOT).join(path).exists())));
}
