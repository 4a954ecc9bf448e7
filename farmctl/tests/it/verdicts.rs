//! A verdict is about what was asked for, and rests on what was measured.

use super::*;

/// Declares `site/NAME` in the folder `tests`: a script that is given its device's index.
pub fn declare(farm: &Farm, name: &str, script: &str, rest: &str) {
    let command = format!("['sh', '-c', {script:?}, 'sh', '{{index}}']");
    let head = "scope = 'device'\ntimeout = '5m'\noutcome = { from = 'exit-code', fail = [1] }";
    farm.write(&format!("tests/{name}.toml"), &format!("command = {command}\n{head}\n{rest}"));
}

#[test]
fn several_values_of_a_label_select_the_nodes_of_each() {
    let mut farm = farm(0, 0);
    declare(&farm, "sound", "true", "");
    farm.add("@1", Runtimes::pocl(1), "--include-cpu --site-tests tests --label rack=r1");
    farm.add("@3", Runtimes::pocl(1), "--include-cpu --site-tests tests --label rack=r3");
    declare(&farm, "sound", "false", "");
    farm.add("@2", Runtimes::pocl(1), "--include-cpu --site-tests tests --label rack=r2");

    for racks in ["--where rack=r2 --where rack=r1", "--where rack=r1 --where rack=r2"] {
        let said = "Selection: all nodes where rack=r1 or r2";
        farm.ctl(&format!("submit --suite site --no-triage {racks}"))
            .exits(1)
            .says(said)
            .says("1 pass, 1 fail");
        farm.ctl(&format!("qualify --suite site {racks}")).exits(1).says(said).says("(2 nodes");
        for command in ["nodes", "health"] {
            assert_eq!(items(&farm.json(&format!("{command} {racks}"))["nodes"]).len(), 2);
        }
    }
    for command in ["submit", "qualify"] {
        farm.ctl(&format!("{command} --suite site --where rack=r1 --where rack=r9"))
            .exits(2)
            .says("rack=r9");
        farm.ctl(&format!("{command} --param time=9s --param time=1s"))
            .exits(2)
            .says("both 9s and 1s");
        farm.ctl(&format!("{command} --profile quick --suite rng site"))
            .exits(2)
            .says("of \"site\"");
    }
    farm.ctl("agent --label rack=r1 --label rack=r2").exits(2).says("both r1 and r2");
}
