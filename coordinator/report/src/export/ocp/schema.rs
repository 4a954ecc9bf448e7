//! The part of OCP's schema that a run fills in. It has no null, so what is unknown is left out.

use gpufarm_model::text::printable;
use gpufarm_model::{Coverage, DeviceKind, NodeName, PciAddress, ResultId, Seed};
use serde::{Serialize, Serializer};

/// Text from a node or a user.
pub struct Text<'a>(pub &'a str);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&printable(self.0))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line<'a> {
    pub sequence_number: u64,
    pub timestamp: String,
    #[serde(flatten)]
    pub artifact: Artifact<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Artifact<'a> {
    SchemaVersion {
        major: u32,
        minor: u32,
    },
    #[serde(rename = "testRunArtifact")]
    Run(RunArtifact<'a>),
    #[serde(rename = "testStepArtifact")]
    Step {
        test_step_id: ResultId,
        #[serde(flatten)]
        artifact: StepArtifact<'a>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RunArtifact<'a> {
    TestRunStart {
        name: &'static str,
        version: &'static str,
        command_line: String,
        parameters: Parameters<'a>,
        dut_info: DutInfo<'a>,
    },
    Error {
        symptom: String,
        message: Text<'a>,
    },
    TestRunEnd {
        status: &'static str,
        result: &'static str,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum StepArtifact<'a> {
    TestStepStart {
        name: String,
    },
    Measurement {
        name: Text<'a>,
        value: f64,
        #[serde(skip_serializing_if = "Option::is_none")]
        unit: Option<Text<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        hardware_info_id: Option<&'a str>,
    },
    Diagnosis {
        verdict: String,
        #[serde(rename = "type")]
        kind: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        message: Option<Text<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        hardware_info_id: Option<&'a str>,
    },
    Log {
        severity: &'static str,
        message: Text<'a>,
    },
    Error {
        symptom: String,
        message: Text<'a>,
    },
    TestStepEnd {
        status: &'static str,
    },
}

#[derive(Serialize)]
pub struct Parameters<'a> {
    pub selection: Text<'a>,
    pub seed: Seed,
    pub coverage: Coverage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruned: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DutInfo<'a> {
    pub dut_info_id: String,
    pub hardware_infos: Vec<HardwareInfo<'a>>,
    pub software_infos: Vec<SoftwareInfo<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HardwareInfo<'a> {
    pub hardware_info_id: String,
    pub name: Text<'a>,
    pub part_type: DeviceKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial_number: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<PciAddress>,
    pub computer_system: &'a NodeName,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SoftwareInfo<'a> {
    pub software_info_id: String,
    pub name: &'static str,
    pub software_type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Text<'a>>,
    pub computer_system: &'a NodeName,
}
