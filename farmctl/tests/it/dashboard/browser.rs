//! The pages as a person uses them.

use gpufarm_testkit::{AmdSystem, Browser};

use super::*;

/// With no space in it, so that it is one word of a command.
const SCRIPT: &str = "</title>\"'><script>window.ran=1</script><img/src=x/onerror=window.ran=1>";

#[track_caller]
fn assert_nothing_ran_or_was_blocked(browser: &Browser) {
    assert_eq!(browser.evaluate("[window.ran, document.scripts.length]").to_string(), "[null,1]");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_planted_fault_is_followed_from_the_map_to_its_replay_command() {
    let mut farm = farm_with(HTTP, 0, 0);
    let (site, browser) = (dashboard(&mut farm), Browser::start());
    farm.add("@1", Runtimes::pocl(2), "--include-cpu --label rack=r1");
    farm.add("@2", Runtimes::pocl(2), "--include-cpu --label rack=r2");
    let (sound, sick) = (farm.named("@1"), farm.named("@2"));

    // The run's page follows it by itself, and keeps open what its reader has opened.
    farm.faults("@1").plant(0, Fault::Hang);
    farm.faults("@2").plant(1, Fault::WrongBit);
    let run = detach(&farm, "--suite rng/raw --seed 4242");
    browser.open(&format!("{site}/runs/{run}"));
    browser.await_text("h3.cause", "Wrong answer");
    assert_eq!(browser.texts("h1"), ["Run 1 running"]);
    browser.click("details summary");
    farm.faults("@1").clear(0);
    browser.await_text("h1", "Run 1 fail");
    assert_eq!(
        browser.texts(".matrix tbody tr"),
        [format!("{sick} 1 fail"), format!("{sound} 2 pass")]
    );
    let opened = browser.texts("details[open]").join(" ");
    for fact in ["xor 0x", "Triage: hardware", "replay: farmctl run --suite rng/raw --seed 4242"] {
        assert!(opened.contains(fact), "{fact} in {opened}");
    }

    // The map agrees with the command line, and the sick GPU differs in shape and not just in colour.
    browser.open(&site);
    let health = farm.json("health");
    let cards = items(&health["nodes"]).iter().map(|node| distinct([node], &["name", "state"]));
    for (card, expected) in browser.texts(".tile").iter().zip(cards.flatten()) {
        assert!(card.starts_with(&expected), "{card}");
    }
    assert_eq!(browser.texts(".group h3 a"), ["r1", "r2"]);
    assert_eq!(
        browser.texts(".causes b"),
        ["A case got wrong data back", "Some required cases have yet to pass"]
    );
    let marks = "[...document.querySelectorAll('.tile i')]";
    let crossed =
        browser.evaluate(&format!("{marks}.map(i => getComputedStyle(i).clipPath != 'none')"));
    assert_eq!(crossed.to_string(), "[false,false,false,true]");

    // From here on, by the keyboard alone.
    browser.press(&format!("/rack=r2{}", Browser::ENTER));
    browser.await_text(".chip", "rack=r2");
    assert_eq!(browser.texts(".tile .name"), [&*sick]);
    assert!(text(&browser.evaluate("location.search")).starts_with("?q=rack%3Dr2"));
    let follow = |selector: &str| {
        let is_there =
            || browser.evaluate(&format!("document.activeElement.matches(`{selector}`)")) == true;
        assert!(
            (0..40).any(|_| (browser.press(Browser::TAB), is_there()).1),
            "no stop at {selector}"
        );
        browser.press(Browser::ENTER);
    };
    follow(".tile");
    browser.await_text("h1", &format!("{sick} unhealthy"));
    browser.await_text("main > :first-child", "What to do drain the node, and return the GPU");
    browser.await_text(".history", "diagnosed");
    follow(".reason dd a");
    browser.await_text("h1", "rng/raw fail");
    let failure = results(&farm, &farm.json("status 1"))
        .into_iter()
        .find(|r| r["outcome"] == "fail")
        .unwrap();
    let replay = format!("farmctl replay {}", text(&failure["id"]));
    assert_eq!(browser.texts("pre"), [&replay, text(&failure["reproduce"])]);
    assert_eq!(browser.texts(".values td")[2], failure["mismatches"]["first"][0]["actual"]);
    assert_nothing_ran_or_was_blocked(&browser);

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    browser.open(&format!("{site}/runs/1?theme=dark"));
    let dark = background();
    browser.click("#theme");
    assert_ne!(background(), dark);

    // A page on a wall must not go on looking current.
    browser.open(&format!("{site}/runs"));
    farm.kill_coordinator();
    browser.await_text("#stale:not([hidden])", "The coordinator does not answer");
}

#[test]
fn a_viewer_sees_figures_and_a_burn_and_whatever_is_named_like_a_script_stays_text() {
    let (mut farm, site, password) = secure_farm();
    let browser = Browser::start();
    let system = AmdSystem::new(&farm, "@1", 2);
    system.set(0, "serial_number", SCRIPT);
    system.set(0, "vbios_version", SCRIPT);
    system.set(1, "hwmon/hwmon0/temp2_input", "71000");
    system.set(1, "hwmon/hwmon0/power1_input", "412000000");
    let token = farm.ctl("pki token --nodes @1").exits(0).stdout;
    let flags = format!("--join {token} --label rack={SCRIPT} {}=x", SCRIPT.replace('=', ""));
    farm.add("@1", Runtimes::hip_stand_in(2), &flags);
    farm.write("<b>.toml", "[[cases]]\nmatch = 'compute/f32'\nparams.time = '200ms'");
    submit(&farm, "--profile <b>.toml --duration 1s", 0);
    // A later check does not take the burn-in's place.
    system.set(1, "hwmon/hwmon0/temp2_input", "50000");
    submit(&farm, "--profile <b>.toml", 0);

    browser.open(&site.replace("://", &format!("://wall:{password}@")));
    assert_eq!(browser.texts(".group h3 a"), [SCRIPT]);
    browser.click(".group h3 a");
    browser.await_text(".chip", &format!("rack={SCRIPT}"));
    assert_nothing_ran_or_was_blocked(&browser);

    browser.click(".tile");
    browser.await_text("td", SCRIPT);
    let burn = browser.texts(".burns:has(.temperature) figure").remove(1);
    for fact in ["in run 1", "Temperature up to 71 °C", "Power up to 412 W"] {
        assert!(burn.contains(fact), "{fact} in {burn}");
    }
    assert_eq!(browser.evaluate("document.querySelectorAll('#figures .point').length"), 2);
    assert_nothing_ran_or_was_blocked(&browser);

    for (path, selector, shown) in [
        ("performance", ".figures th", "compute/f32"),
        ("runs", "td", "<b>.toml"),
        ("runs/1", "p", "<b>.toml"),
        ("results/res-1", "dt", "Serial"),
        (&format!("?q={SCRIPT}"), ".chip", SCRIPT),
    ] {
        browser.open(&format!("{site}/{path}"));
        browser.await_text(selector, shown);
        assert_nothing_ran_or_was_blocked(&browser);
    }
}
