use proptest::prelude::*;

use super::*;
use gpufarm_model::{StrEnum, hostlist};

/// What the rows give, whichever of their columns are blank.
fn read(text: &str) -> Result<Vec<Declaration>, FileError> {
    let rows = Format::of("fleet", text).read(text).map_err(|mut all| all.remove(0))?;
    Ok(rows.into_iter().map(|row| Declaration { blank: Vec::new(), ..row }).collect())
}

#[test]
fn every_way_of_saving_a_fleet_gives_the_same_rows() {
    let row = |nodes, gpus, model: Option<&str>, serials: &[&str], rack: &str| Declaration {
        nodes: hostlist::expand(nodes).unwrap(),
        expectation: ExpectedNode {
            gpus,
            model: model.map(Into::into),
            serials: serials.iter().map(|&serial| serial.into()).collect(),
            labels: [("rack".into(), rack.into())].into(),
            ..ExpectedNode::default()
        },
        blank: Vec::new(),
    };
    let fleet =
        [row("g[01-02,07]", 8, Some("H100"), &[], "r1"), row("h", 2, None, &["0324", "X9"], "2")];
    for text in [
        "node,gpus,model,serials,rack\n\"g[01-02,07]\",8,H100,,r1\nh,2,,0324 X9,2",
        "node,gpus,model,serials,rack\rg[01-02,07],8,H100,,r1\r# spare\rh,2,n/a,\"0324\nX9\",2\r",
        "sep=;\r\nOrder 7, \"final\";;\r\n;;\r\n NODE ;GPUs;Model;Serials;Rack;;\r\n\
         g[01-02,07]; 8,0 ;H100\u{a0};;r1;;\r\n\r\n;;;\r\nh;2;-;0324, X9;2\r\n",
        "\tRack\tGpus\tNode\tserials\tmodel\n\tr1\t8.00\tg01,g02 g07\t\tH100\n\t2\t2\th\t0324;X9\n",
        "[[nodes]]\nnode = 'g[01-02,07]'\ngpus = 8\nmodel = 'H100'\nlabels.rack = 'r1'\n\
         [[nodes]]\nnode = ['h']\ngpus = '2'\nserials = ['0324', 'X9']\nlabels = { rack = 2 }",
    ] {
        assert_eq!(read(text).as_deref(), Ok(&fleet[..]), "{text}");
    }
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    for (text, told) in [
        ("", "it has no header"),
        ("node,gpus\n,\n", "it declares no node"),
        ("Title\nmachine,gpus\na,8", "line 2: the header has no column \"node\""),
        ("node,gpus\r\n\r\n\r\na,eight\r\n", "line 4: gpus is \"eight\""),
        ("node,gpus,x\na,8,\"two\nlines\"\nb,0", "line 4: gpus is \"0\""),
        ("node,gpus,ports\na,8,many", "line 2: ports is \"many\""),
        (
            "node,gpus,Switch port,IB ports\na,8,3,8",
            "line 1: the column \"IB ports\" would not be checked",
        ),
        ("node;gpus\na;1.000", "line 2: gpus is"),
        ("node,gpus\na[1-3],8\n\na2,8", "line 4: a2 is declared on line 2 too"),
        ("node,gpus\na[3-1],8", "line 2: \"a[3-1]\" is not a valid hostlist"),
        ("node,gpus\n,8", "line 2: \"\" is not a valid hostlist"),
        ("node,gpus\na,8\nTotal,16", "line 3: the total is 16 GPUs, but the rows above it have 8"),
        ("node,gpus\na[1-127],8\nTotal,\"1,024\"", "line 3: the total is 1024 GPUs, but"),
        ("node,gpus\na,8\nTotal,eight", "line 3: the total is \"eight\""),
        ("node,GPU SN\na,S1\na,S2\nTotal,3", "line 4: the total is 3 GPUs, but"),
        ("node,GPU #,GPU SN\na,0,S1\na,1,\na,2,S3", "line 2: a lacks a serial"),
        ("node,GPU0 SN,GPU1 SN\na,n/a,S2", "line 2: a lacks a serial"),
        ("node,gpus,Chassis SN\na,8,1.65E+12", "line 2: a spreadsheet has turned the serial"),
        ("node,GPU SN,Chassis SN\na,S1,C1\na,S2,C2", "line 2: the rows of a give chassis_serial"),
        ("node,gpus,expected_link\na,8,18", "line 1: the column \"expected_link\" would not be"),
        ("node,gpus,serials\na,1,x1234\nb,1,X1234", "line 3: a and b both have the serial X1234"),
        ("node,GPU SN,model\na,S1,H100\na,S2,A100", "line 2: the rows of a give model as both"),
        ("a1,8\nnode,gpus\nz1,8", "line 1: this row is above the header on line 2"),
        ("node,gpus\na,8,r1", "line 2: \"r1\" is in a column with no name"),
        ("node,gpus,x\na,8,\"19\nb,8,y\n", "line 2: a quotation mark is never closed"),
        ("node,gpus,Rack,rack\n", "line 1: two columns are named \"rack\""),
        ("node,gpus,model\na,8,#REF!", "line 2: model is \"#REF!\""),
        ("node,gpus,serials\na,8,1.65E+12", "line 2: a spreadsheet has turned the serial"),
        ("node;gpus;serials\na;8;1,65E+12", "line 2: a spreadsheet has turned the serial"),
        ("node;gpus;serials\na;8;1,653,724", "line 2: a spreadsheet has turned the serial"),
        ("node,gpus,serials\na[1-2],8,S1", "line 2: serials belong to one node"),
        ("node,gpus,serials\na,1,S1 S2", "line 2: there are 2 serials for 1 GPU"),
        ("node,gpus\na[1-99999],1\nb[1-2],1", "line 3: this makes over 100,000 nodes"),
        ("[[nodes]]\nnode = 'a'\ngpus = 8\ndrivr = '1'", "line 4: unknown field `drivr`"),
        ("[[nodes]]\nnode = 'a'\ngpus = 8\ndriver = 550.10", "line 4: invalid type"),
        (
            "\n[[nodes]]\nnode='a'\ngpus=1\n[[nodes]]\nnode='a'\ngpus=1",
            "line 5: a is declared on line 2",
        ),
    ] {
        let error = read(text).unwrap_err().0;
        assert!(error.starts_with(told), "{text:?} gave {error:?}");
    }
}

fn summary(rows: &[Declaration]) -> String {
    let row = |Declaration { nodes, expectation: it, .. }: &Declaration| {
        let (nodes, model) = (hostlist::fold(nodes), it.model.as_deref().unwrap_or("-"));
        format!("{nodes} {} {model} {} {:?}", it.gpus, it.serials.join("+"), it.labels)
    };
    Vec::from_iter(rows.iter().map(row)).join("; ")
}

const DELIVERY: &str = r#"g1 2 H100 1653724027001+1653724027002 {"chassis_serial": "C1"}; g2 2 H100 1653724027003+1653724027004 {"chassis_serial": "C2"}"#;

#[test]
fn packing_lists_read_as_vendors_send_them() {
    for text in [
        "Hostname,Server S/N,GPU Model,GPU Qty,GPU0 SN,GPU1 SN\ng1,C1,H100,2,@1,@2\ng2,C2,H100,2,@3,@4\nTotal:,,,4",
        "Host Name;Chassis Serial No.;GPU Type;# GPUs;Serial 1;Serial 2;Serial 3\ng1;C1;H100;2;@1;@2\ng2;C2;H100;2;@3;@4;-\n;;;4",
        "Hostname,System SN,GPU,GPU Model,Serial Number\ng1,C1,0,H100,@1\ng2,C2,0,H100,@3\ng1,C1,1,H100,@2\ng2,C2,1,H100,@4",
        "Hostname,Chassis SN,GPU Qty,GPU Model,GPU S/N\ng1,C1,2,H100,@1\n,,,,@2\nSubtotal,,2\ng2,C2,1,H100,@3\ng2,C2,1,H100,@4\n\
         Subtotal,,2\nGrand Total,,4",
    ] {
        assert_eq!(summary(&read(&text.replace('@', "165372402700")).unwrap()), DELIVERY, "{text}");
    }
}

#[test]
fn a_running_number_is_no_name_and_checked_labels_read_as_people_write_them() {
    let text = "Node #,Hostname,GPU Qty,Chassis SN,Expected PCIe Width\n1,g1,8,n/a,x16";
    assert_eq!(
        summary(&read(text).unwrap()),
        r#"g1 8 -  {"expected_pcie_width": "x16", "node #": "1"}"#
    );
}

/// It has a cover sheet, a hidden sheet, a title, merged cells, serials as numbers, and a formula.
#[test]
fn a_workbook_reads_like_its_text() {
    let bytes = include_bytes!("../packing-list.xlsx");
    assert!(is_workbook(bytes));
    assert_eq!(summary(&read_workbook(bytes).unwrap()), DELIVERY);
    let torn = read_workbook(&bytes[..bytes.len() / 2]).unwrap_err();
    assert!(torn[0].0.contains("save it as .xlsx or as CSV"), "{torn:?}");
}

#[test]
fn every_problem_is_reported_at_once() {
    let text = "node,gpus,Drvier\na,eight\nb,8\nb,8\nc[,8,\nd,8,x,y";
    let lines = Format::Csv.read(text).unwrap_err().into_iter().map(|it| it.0[..6].to_owned());
    assert_eq!(Vec::from_iter(lines), ["line 1", "line 2", "line 4", "line 5", "line 6"]);
}

#[test]
fn a_misspelt_column_is_no_label() {
    let with = |column| read(&format!("node,gpus,{column}\na,8,x"));
    for slip in ["modle", "Board Model", "Drvier", "v-bios", "SerialNo", "S/N", "NIC0 SN"] {
        assert!(with(slip).unwrap_err().0.contains("would not be checked"), "{slip}");
    }
    for (column, key) in [("Note", "note"), ("Server", "server"), ("label:Model", "Model")] {
        assert_eq!(with(column).unwrap()[0].expectation.labels, [(key.into(), "x".into())].into());
    }
}

#[test]
fn a_column_that_is_absent_keeps_its_value_and_one_that_is_empty_withdraws_it() {
    let over = |text: &str, earlier| Format::of("f", text).read(text).unwrap()[0].over(earlier);
    let full = over("node,gpus,model,driver,serials,rack\na,8,H100,570,S1,r1", None);
    let mut expected = full.clone();
    expected.labels.insert("pool".into(), "p".into());
    for text in ["node,gpus,pool\na,8,p", "[[nodes]]\nnode = 'a'\ngpus = 8\nlabels.pool = 'p'"] {
        assert_eq!(over(text, Some(&full)), expected, "{text}");
    }
    let bare = ExpectedNode { gpus: 8, driver: full.driver.clone(), ..ExpectedNode::default() };
    for text in [
        "node,gpus,model,serials,rack\na,8,-,,",
        "node,gpus,model,serials,rack\na,8",
        "[[nodes]]\nnode = 'a'\ngpus = 8\nmodel = ''\nserials = []\nlabels.rack = ''",
    ] {
        assert_eq!(over(text, Some(&full)), bare, "{text}");
    }
}

#[test]
fn a_small_file_that_spells_out_to_gigabytes_is_refused() {
    let header: String = (0..64).map(|column| format!(",k{column}")).collect();
    let values = format!(",{}", "v".repeat(500)).repeat(64);
    let error = read(&format!("node,gpus{header}\ng[1-100000],8{values}")).unwrap_err().0;
    assert!(error.starts_with("line 2: ") && error.contains("over 128 MiB"), "{error}");

    let header: String = (0..2000).map(|column| format!(",k{column}")).collect();
    let rows: String = (0..20_000).map(|node| format!("\ng{node},8")).collect();
    let error = read(&format!("node,gpus{header}{rows}")).unwrap_err().0;
    assert!(error.starts_with("line 1: 2002 columns are too many"), "{error}");
}

fn expectations() -> impl Strategy<Value = ExpectedNode> {
    let text = "[=+@'\"a-zé][ -~]{0,8}[!-~]";
    let version = || proptest::option::of(text.prop_filter("a blank", |t| given(t).is_some()));
    let key = "model|Rack|drvier|label:a|[=a-z][a-zA-Z,;\"]{0,5}";
    let serials = prop::collection::vec("[0-9]{13}", 0..3);
    let labels = prop::collection::btree_map(key, text, 0..3);
    (2..9u32, version(), version(), version(), serials, labels).prop_map(
        |(gpus, model, driver, vbios, serials, labels)| ExpectedNode {
            gpus,
            ports: gpus.checked_sub(3),
            model,
            driver,
            vbios,
            serials,
            labels,
        },
    )
}

proptest! {
    #[test]
    fn what_is_written_reads_back_unchanged(all in prop::collection::vec(expectations(), 1..4)) {
        let row = |(number, expectation)| Declaration {
            nodes: hostlist::expand(&format!("n{number}")).unwrap(),
            expectation,
            blank: Vec::new(),
        };
        let rows: Vec<_> = all.into_iter().enumerate().map(row).collect();
        for format in Format::ALL {
            prop_assert_eq!(read(&format.write(&rows)), Ok(rows.clone()));
        }
    }

    #[test]
    fn any_text_is_read_or_refused_by_line(body in "([a-c1-3,;\"'\\[\\]é\u{feff} \r\n-]|,8\n){0,40}") {
        for FileError(why) in Format::Csv.read(&format!("node,gpus,x\nz,1\n{body}")).err().unwrap_or_default() {
            prop_assert!(why.starts_with("line "), "{why}");
        }
    }

    #[test]
    fn a_toml_inventory_is_read_or_refused_with_a_reason(text in "(\\[\\[nodes?\\]\\]\n|(node|gpus|serials|x) = ('[a1\\[\\]-]{0,4}'|[0-9]{1,3}|\\[\\])\n){0,6}") {
        match Format::Toml.read(&text) {
            Ok(rows) => prop_assert!(rows.iter().all(|row| row.expectation.gpus > 0)),
            Err(errors) => prop_assert!(!errors[0].0.is_empty()),
        }
    }
}
