//! The reference of the gRPC API, from the comments in the .proto files.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use prost_types::field_descriptor_proto::Label;
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    FileDescriptorSet, ServiceDescriptorProto,
};

use super::*;

const PACKAGE: &str = ".gpufarm.v1.";
/// `Agent` is farmctl's own business.
const SERVICES: [&str; 2] = ["Operator", "Security"];

/// The numbers of the fields of descriptor.proto, by which a comment says what it is about.
mod step {
    pub const MESSAGE: i32 = 4;
    pub const ENUM: i32 = 5;
    pub const SERVICE: i32 = 6;
    pub const NESTED: i32 = 3;
    /// A field, a value or a method.
    pub const MEMBER: i32 = 2;
}

/// Where in which file something is declared.
struct Place<'a>(&'a FileDescriptorProto, Vec<i32>);

impl Place<'_> {
    fn at(&self, step: i32, index: usize) -> Self {
        Self(self.0, [&self.1[..], &[step, index as i32]].concat())
    }

    fn comment(&self) -> String {
        let locations = &self.0.source_code_info.as_ref().unwrap().location;
        let location = locations.iter().find(|location| location.path == self.1).unwrap();
        let comment = one_line(location.leading_comments());
        assert!(!comment.is_empty(), "{}:{} has no comment", self.0.name(), location.span[0] + 1);
        comment
    }
}

/// The text under a heading, and the types that it names.
#[derive(Default)]
struct Section {
    text: String,
    uses: Vec<String>,
}

impl Section {
    fn link(&mut self, full_name: &str) -> String {
        let Some(name) = full_name.strip_prefix(PACKAGE) else {
            return full_name.trim_start_matches(".google.protobuf.").into();
        };
        self.uses.push(name.into());
        format!("[{name}](#{})", anchor(name))
    }

    fn service(place: &Place, service: &ServiceDescriptorProto) -> Self {
        let mut section = Self::default();
        let rows = service.method.iter().enumerate().map(|(index, method)| {
            let stream = if method.server_streaming() { "stream of " } else { "" };
            let [takes, gives] =
                [method.input_type(), method.output_type()].map(|name| section.link(name));
            let comment = place.at(step::MEMBER, index).comment();
            [format!("`{}`", method.name()), takes, format!("{stream}{gives}"), comment]
        });
        let table = table(["Call", "Takes", "Gives", "Meaning"], rows);
        Self { text: format!("{}\n\n{table}", place.comment()), ..section }
    }

    fn message(place: &Place, message: &DescriptorProto) -> Self {
        let mut section = Self::default();
        let rows = message.field.iter().enumerate().map(|(index, field)| {
            let comment = place.at(step::MEMBER, index).comment();
            [format!("`{}`", field.name()), section.type_of(field, message), comment]
        });
        let table = table(["Field", "Type", "Meaning"], rows);
        let table = if message.field.is_empty() { String::new() } else { format!("\n{table}") };
        Self { text: format!("{}\n{table}", place.comment()), ..section }
    }

    fn type_of(&mut self, field: &FieldDescriptorProto, owner: &DescriptorProto) -> String {
        let is_entry = |nested: &&DescriptorProto| {
            is_map(nested) && field.type_name().ends_with(&format!(".{}", nested.name()))
        };
        if let Some(entry) = owner.nested_type.iter().find(is_entry) {
            return format!("map of {}", self.type_of(&entry.field[1], entry));
        }
        let name = match field.type_name() {
            "" => format!("{:?}", field.r#type()).to_lowercase(),
            name => self.link(name),
        };
        match field.oneof_index {
            _ if field.label() == Label::Repeated => format!("repeated {name}"),
            _ if field.proto3_optional() => format!("optional {name}"),
            Some(index) => format!("{name}, one of `{}`", owner.oneof_decl[index as usize].name()),
            None => name,
        }
    }

    fn values(place: &Place, values: &EnumDescriptorProto) -> Self {
        let rows = values.value.iter().enumerate().map(|(index, value)| {
            [format!("`{}`", value.name()), place.at(step::MEMBER, index).comment()]
        });
        let rows = rows.filter(|[_, comment]| !comment.starts_with("Never "));
        let text = format!("{}\n\n{}", place.comment(), table(["Value", "Meaning"], rows));
        Self { text, uses: Vec::new() }
    }
}

fn is_map(message: &DescriptorProto) -> bool {
    message.options.as_ref().is_some_and(|options| options.map_entry())
}

fn sections(file: &FileDescriptorProto) -> Vec<(String, Section)> {
    let (top, mut all) = (Place(file, Vec::new()), Vec::new());
    for (index, service) in file.service.iter().enumerate() {
        all.push((service.name().into(), Section::service(&top.at(step::SERVICE, index), service)));
    }
    for (index, values) in file.enum_type.iter().enumerate() {
        all.push((values.name().into(), Section::values(&top.at(step::ENUM, index), values)));
    }
    for (index, message) in file.message_type.iter().enumerate() {
        let place = top.at(step::MESSAGE, index);
        all.push((message.name().into(), Section::message(&place, message)));
        for (index, nested) in message.nested_type.iter().enumerate().filter(|(_, n)| !is_map(n)) {
            let name = format!("{}.{}", message.name(), nested.name());
            all.push((name, Section::message(&place.at(step::NESTED, index), nested)));
        }
    }
    all
}

pub fn reference() -> String {
    let files = FileDescriptorSet::decode(gpufarm_wire::DESCRIPTORS).unwrap().file;
    let ours = files.iter().filter(|file| file.package().starts_with("gpufarm."));
    let sections: BTreeMap<_, _> = ours.flat_map(sections).collect();

    let (mut types, mut waiting) = (BTreeSet::new(), SERVICES.to_vec());
    while let Some(name) = waiting.pop() {
        let uses = sections[name].uses.iter().map(String::as_str);
        waiting.extend(uses.filter(|&used| types.insert(used)));
    }
    let services = SERVICES.map(|name| format!("## {name}\n\n{}\n", sections[name].text));
    let types = types.into_iter().map(|name| format!("### {name}\n\n{}\n", sections[name].text));
    format!("{}## Types\n\n{}", services.concat(), types.collect::<String>())
}
