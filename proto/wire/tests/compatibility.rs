//! Keeps the .proto files from breaking an agent, a coordinator or a program that was built earlier.
//!
//! `promised.txt` has a line for each method, field and enum value that the API has ever had, with
//! all that its users rely on. `make promise` adds the new ones, and nothing ever takes one away.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;

use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

const PROMISED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/promised.txt");

type Facts = BTreeSet<String>;

fn descriptors() -> FileDescriptorSet {
    FileDescriptorSet::decode(gpufarm_wire::DESCRIPTORS).unwrap()
}

fn facts(descriptors: &FileDescriptorSet) -> Facts {
    let mut facts = Facts::new();
    for file in descriptors.file.iter().filter(|file| file.package().starts_with("gpufarm.")) {
        let package = file.package();
        file.message_type.iter().for_each(|message| add_message(&mut facts, package, message));
        file.enum_type.iter().for_each(|values| add_enum(&mut facts, package, values));
        for service in &file.service {
            let side = |streams, name: &str| {
                format!("{}{}", if streams { "stream " } else { "" }, &name[1..])
            };
            facts.extend(service.method.iter().map(|method| {
                let takes = side(method.client_streaming(), method.input_type());
                let gives = side(method.server_streaming(), method.output_type());
                format!("{package}.{}/{}({takes}) -> {gives}", service.name(), method.name())
            }));
        }
    }
    facts
}

/// Names count as well as numbers, since programs that use JSON send those.
fn add_message(facts: &mut Facts, scope: &str, message: &DescriptorProto) {
    let scope = format!("{scope}.{}", message.name());
    for field in &message.field {
        let kind = match field.type_name().strip_prefix('.') {
            Some(name) => name.to_owned(),
            None => format!("{:?}", field.r#type()).to_lowercase(),
        };
        let presence = match field.oneof_index {
            _ if field.label() == Label::Repeated => "repeated ".into(),
            _ if field.proto3_optional() => "optional ".into(),
            Some(index) => format!("oneof {} ", message.oneof_decl[index as usize].name()),
            None => String::new(),
        };
        facts.insert(format!("{scope}.{} = {}: {presence}{kind}", field.name(), field.number()));
    }
    message.nested_type.iter().for_each(|nested| add_message(facts, &scope, nested));
    message.enum_type.iter().for_each(|values| add_enum(facts, &scope, values));
}

fn add_enum(facts: &mut Facts, scope: &str, values: &EnumDescriptorProto) {
    let scope = format!("{scope}.{}", values.name());
    facts.extend(
        values.value.iter().map(|value| format!("{scope}.{} = {}", value.name(), value.number())),
    );
}

fn lines<'a>(facts: impl Iterator<Item = &'a String>) -> String {
    facts.map(|fact| format!("{fact}\n")).collect()
}

#[test]
fn the_api_keeps_every_promise_and_has_made_none_unnoticed() {
    let promised: Facts =
        std::fs::read_to_string(PROMISED).unwrap().lines().map(Into::into).collect();
    let now = facts(&descriptors());
    let broken = lines(promised.difference(&now));
    assert!(broken.is_empty(), "these were removed or changed; add beside them instead:\n{broken}");
    if std::env::var_os("PROMISE").is_some() {
        return std::fs::write(PROMISED, lines(now.iter())).unwrap();
    }
    let new = lines(now.difference(&promised));
    assert!(new.is_empty(), "these are new; `make promise` keeps them for good:\n{new}");
}

#[test]
fn each_kind_of_breaking_change_breaks_a_promise_and_an_addition_does_not() {
    type File = prost_types::FileDescriptorProto;
    fn hello(file: &mut File) -> &mut Vec<prost_types::FieldDescriptorProto> {
        &mut file.message_type.iter_mut().find(|message| message.name() == "Hello").unwrap().field
    }
    let broken_by = |name: &str, change: fn(&mut File)| {
        let mut changed = descriptors();
        change(changed.file.iter_mut().find(|file| file.name().ends_with(name)).unwrap());
        lines(facts(&descriptors()).difference(&facts(&changed)))
    };
    let changes: [fn(&mut File); 5] = [
        |file| drop(hello(file).remove(0)),
        |file| hello(file)[0].number = Some(99),
        |file| hello(file)[0].name = Some("host".into()),
        |file| hello(file)[0].set_type(Type::Bytes),
        |file| hello(file)[0].set_label(Label::Repeated),
    ];
    for change in changes {
        assert_eq!(broken_by("agent.proto", change), "gpufarm.v1.Hello.node = 1: string\n");
    }
    let unary = broken_by("agent.proto", |file| file.service[0].method[0].server_streaming = None);
    assert!(unary.starts_with("gpufarm.v1.Agent/Attach("), "{unary}");
    let renumbered = broken_by("case.proto", |file| file.enum_type[0].value[1].number = Some(99));
    assert!(renumbered.ends_with(" = 1\n"), "{renumbered}");

    let added = broken_by("agent.proto", |file| {
        let mut field = hello(file)[0].clone();
        (field.name, field.number) = (Some("more".into()), Some(99));
        hello(file).push(field);
    });
    assert_eq!(added, "");
}
