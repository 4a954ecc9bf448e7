//! Inventories, from a spreadsheet's bytes to the roll call, and back.

use gpufarm_testkit::AmdSystem;

use super::*;

fn declared(farm: &Farm) -> Vec<Value> {
    items(&farm.json("nodes")["nodes"]).iter().map(|node| node["expected"].clone()).collect()
}

#[test]
fn a_sheet_is_imported_in_any_encoding_and_whole_or_not_at_all() {
    let farm = farm(0, 0);
    let sheet = "Lieferung\r\nNode\tGPUs\tSite\r\ng[1,2]\t8\tZürich\r\n";
    let utf16 = format!("\u{feff}{sheet}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = sheet.chars().map(|c| c as u8).collect();
    for bytes in [utf16, windows, format!("\u{feff}{sheet}").into_bytes()] {
        std::fs::write(farm.folder().join("fleet.txt"), bytes).unwrap();
        let imported = farm.json("inventory import fleet.txt");
        assert_eq!(imported["gpus"], 16);
        assert_eq!(imported["rows"][0]["expected"]["labels"]["site"], "Zürich");
    }
    let before = declared(&farm);
    assert_eq!(before.len(), 2);

    farm.write("bad.csv", "node,gpus\ng1,4\ng3,many\n");
    farm.ctl("inventory import bad.csv --replace").exits(2).says("line 3");
    farm.write("book.xlsx", "PK\u{3}\u{4}\0\0");
    farm.ctl("inventory import book.xlsx").exits(2).says("save it as .xlsx or as CSV");
    farm.write("other.csv", "node,gpus\ng9,4\n");
    farm.ctl("inventory import other.csv --replace --dry-run")
        .exits(0)
        .says("Would withdraw the declarations of 2");
    assert_eq!(declared(&farm), before);
    farm.ctl("inventory show --nodes g2").exits(0).says("\ng2,8,,,,,,Zürich\n");

    farm.write("one.toml", "[[nodes]]\nnode = 'g2'\ngpus = 4");
    farm.ctl("inventory import one.toml --replace")
        .exits(0)
        .says("1 node with 4 GPUs")
        .says("Withdrew the declarations of 1 node: g1");
    let left = declared(&farm).into_iter().filter(|expected| !expected.is_null());
    assert_eq!(Vec::from_iter(left.map(|expected| expected["gpus"].clone())), [4]);
}

#[test]
fn an_export_imports_back_and_the_fleet_answers_to_it() {
    let mut farm = farm(0, 0);
    let _system = AmdSystem::new(&farm, "@1", 3);
    farm.add("@1", Runtimes::hip_stand_in(3), "--label rack==1+1 --label model=big");
    farm.add("@2", Runtimes::none(), "");
    farm.ctl("retire SN-@1-2 --reason returned").exits(0);

    let sheet = farm.ctl("inventory export").exits(0).says(&farm.named("seen there: @2")).stdout;
    assert!(sheet.starts_with("node,gpus,ports,model,driver,vbios,serials,label:model,rack\n"));
    assert!(sheet.ends_with(&farm.named(",6.10.5,113-D65209,SN-@1-0 SN-@1-1,big,'=1+1\n")));
    for format in ["csv", "toml"] {
        farm.write("seen", &farm.ctl(&format!("inventory export --format {format}")).stdout);
        farm.ctl("inventory import seen").exits(0).says("1 node with 2 GPUs");
        assert_eq!(declared(&farm)[0]["labels"]["rack"], "=1+1");
        assert_eq!(farm.ctl("inventory export").stdout, sheet);
        assert_eq!(farm.json("health @1")["nodes"][0]["state"], "unknown");
    }
}

#[test]
fn an_inventory_within_the_limit_on_its_file_is_imported_and_a_later_one_adds_to_it() {
    let farm = farm(0, 0);
    let header: String = (0..16).map(|column| format!(",facility_attribute_{column}")).collect();
    let row = |number| format!("g{number},8,H100{}\n", ",value-00000001".repeat(16));
    farm.write(
        "large.csv",
        &format!("node,gpus,model{header}\n{}", (0..10_000).map(row).collect::<String>()),
    );
    farm.ctl("inventory import large.csv").exits(0).says("10000 nodes");

    farm.write("pool.csv", "node,gpus,pool\ng7,8,training\n");
    farm.ctl("inventory import pool.csv").exits(0);
    let expected = &farm.json("nodes --nodes g7")["nodes"][0]["expected"];
    assert_eq!(
        (text(&expected["model"]), expected["labels"].as_object().unwrap().len()),
        ("H100", 17)
    );
}
