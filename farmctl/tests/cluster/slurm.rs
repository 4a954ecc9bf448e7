//! A real slurmctld and slurmd, on a node with two of the HIP stand-in's GPUs.

use std::fs;
use std::process::Command;

use gpufarm_testkit::{
    Ended, Farm, NvidiaNode, NvidiaSystem, Process, Runtimes, System, eventually, is_alive,
};

use super::*;

const UNCORRECTED: &str = "nvmlDeviceGetTotalEccErrors 1 0";
const BY_CODE: &str = "timeout = '1h'\noutcome = { from = 'exit-code', fail = [1] }";

/// Gives the tests' own mount namespace a /dev with two device files for Slurm to hand out.
const OWN_DEVICES: &str = "test -e /dev/nvidia1 && exit
    mkdir dev && mount -t tmpfs none dev && cp -a /dev/null /dev/zero /dev/random /dev/urandom /dev/fd dev
    mknod dev/nvidia1 c 1 3 && mknod dev/nvidia2 c 1 5 && mkdir dev/shm && mount --move dev /dev";

struct Cluster {
    _daemons: Vec<Process>,
    system: NvidiaSystem,
    runtimes: Runtimes,
    farm: Farm,
}

impl Cluster {
    /// `hooks` are lines of slurm.conf, in which `~` is the folder of the installed scripts.
    fn start(hooks: &str) -> Self {
        assert_own_namespaces();
        let (farm, runtimes) = (Farm::idle(FARMCTL), Runtimes::hip_stand_in(2).with_nvml());
        let root = farm.folder().display().to_string();
        let system = NvidiaSystem::new(&farm, "@1", NvidiaNode::H100NvlBridged);
        system.answer_library("nvmlDeviceGetCount_v2", "0 2");
        // The first GPU by address has the last device file.
        system.answer(0, "nvmlDeviceGetMinorNumber", "0 2");
        let mut cluster = Self { _daemons: Vec::new(), system, runtimes, farm };
        cluster.install(&root);
        let slurm = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmUser=root
            AuthInfo=socket={root}/munge\nProctrackType=proctrack/pgid\nMpiDefault=none
            StateSaveLocation={root}/state\nSlurmdSpoolDir={root}/spool
            SlurmctldPidFile={root}/slurmctld.pid\nSlurmdPidFile={root}/slurmd.pid
            SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU
            GresTypes=gpu\nSlurmdParameters=config_overrides
            NodeName=@1 NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2\nPartitionName=all Nodes=ALL Default=YES
            {}\n",
            hooks.replace('~', &format!("{root}/slurm"))
        );
        cluster.farm.write("slurm.conf", &slurm);
        cluster.farm.write("gres.conf", "Name=gpu File=/dev/nvidia2\nName=gpu File=/dev/nvidia1\n");
        cluster.farm.write("devices.sh", OWN_DEVICES);
        cluster.tool("sh -e devices.sh").wait().exits(0);
        // With cgroup v2, slurmd starts this to hold its scope. The argument is all that marks it.
        cluster.tool("cp /bin/sleep slurmstepd").wait().exits(0);
        cluster._daemons.push(cluster.tool(&format!("{root}/slurmstepd infinity")));
        cluster.tool("mungekey --create --keyfile munge.key").wait().exits(0);
        let files =
            ["key-file munge.key", "socket munge", "pid-file munge.pid", "seed-file munge.seed"];
        let files = files.map(|file| format!("--{}", file.replace(' ', &format!("={root}/"))));
        cluster
            ._daemons
            .push(cluster.tool(&format!("munged --foreground --force {}", files.join(" "))));
        eventually("munged", || cluster.has("munge").then_some(()));
        cluster
            ._daemons
            .extend(["slurmctld -D", "slurmd -D -N @1"].map(|words| cluster.tool(words)));
        cluster.await_node("idle none");
        cluster
    }

    /// Copies the scripts, and adapts their settings as an administrator would.
    fn install(&self, root: &str) {
        self.tool(&format!("cp -r {} slurm", shipped("slurm").display())).wait().exits(0);
        let mut settings = fs::read_to_string(shipped("slurm/settings.sh")).unwrap();
        for (name, value) in self.farm.command(&self.runtimes, "").get_envs() {
            settings.extend(value.map(|value| format!("export {}={value:?}\n", name.display())));
        }
        let programs = Path::new(FARMCTL).parent().unwrap().display();
        settings += &format!(
            "cd {root}
            export PATH={programs}:$PATH SLURM_CONF={root}/slurm.conf GPUFARM_RUN={root}/run
            export FARM_CONFIG=node.toml FARM_SYSTEM_ROOT=@1/system GPUFARM_PROFILE=epilog.toml
            echo >> \"${{0##*/}}.calls\"\n"
        );
        self.farm.write("slurm/settings.sh", &settings);
        self.configure();
        self.declare("probe", "echo {board} >> probed; test ! -e sick-{board}");
        self.farm.write("epilog.toml", "[[cases]]\nmatch = ['rng/raw', 'site/probe']");
    }

    fn configure(&self) {
        let idle = "idle_command = ['slurm/idle.sh']\nidle_interval = '1s'";
        self.farm.write("node.toml", &format!("[agent]\ngpus = 2\nsite_tests = 'tests'\n{idle}"));
    }

    fn declare(&self, name: &str, script: &str) {
        let text = format!("scope = 'device'\ncommand = ['sh', '-c', {script:?}]\n{BY_CODE}");
        self.farm.write(&format!("tests/{name}.toml"), &text);
    }

    fn tool(&self, words: &str) -> Process {
        let words = self.farm.named(words);
        let mut words = words.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.env("SLURM_CONF", self.farm.folder().join("slurm.conf"));
        Process::spawn(command.args(words).current_dir(self.farm.folder()))
    }

    fn ask(&self, words: &str) -> Ended {
        self.tool(words).wait().exits(0)
    }

    fn has(&self, file: &str) -> bool {
        self.farm.folder().join(file).exists()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.farm.folder().join(file)).unwrap_or_default()
    }

    /// Its state and its reason.
    fn node(&self) -> String {
        let line = self.tool("sinfo --noheader --Node --format %T:%E").wait().stdout;
        // A star marks a node that has not been pinged since its state changed.
        line.replacen("*:", ":", 1).replacen(':', " ", 1)
    }

    #[track_caller]
    fn await_node(&self, start: &str) {
        eventually(start, || self.node().starts_with(start).then_some(()));
    }

    /// Returns once a whole call of the script has been made since.
    fn await_call(&self, script: &str) {
        let calls = || self.read(&format!("{script}.calls")).len();
        let before = calls();
        eventually(script, || (calls() > before + 2).then_some(()));
    }
}

#[test]
fn the_health_check_drains_for_hardware_alone_and_keeps_another_reason() {
    let cluster = Cluster::start("HealthCheckProgram=~/health-check.sh\nHealthCheckInterval=2");
    cluster.farm.write("node.toml", "broken");
    cluster.await_call("health-check.sh");
    cluster.system.answer(1, UNCORRECTED, "0 1");
    cluster.await_call("health-check.sh");
    assert_eq!(cluster.node(), "idle none\n");

    cluster.configure();
    cluster
        .await_node(&format!("drained farmctl check: [uncorrectable_error] {}", System::slot(1)));
    // For the manual's guide.
    print!("{}", cluster.ask("sinfo --noheader --Node --format %N|%T|%E").stdout);
    cluster.ask("scontrol update NodeName=@1 State=DRAIN Reason=mine");
    cluster.await_call("health-check.sh");
    assert_eq!(cluster.node(), "drained mine\n");

    // What was found meanwhile still counts, though no later check finds it.
    cluster.system.answer(1, UNCORRECTED, "0 0");
    cluster.await_call("health-check.sh");
    cluster.ask("scontrol update NodeName=@1 State=UNDRAIN");
    cluster.await_node("drained farmctl check: [uncorrectable_error]");
}

#[test]
fn the_epilog_tests_the_jobs_gpus_alone_and_drains_only_if_they_fail() {
    let cluster = Cluster::start("Prolog=~/prolog.sh\nEpilog=~/epilog.sh");
    cluster.farm.write("stay.sh", "touch began; exec sleep 900");
    let _neighbour = cluster.tool("srun --gres gpu:1 sh stay.sh");
    eventually("the first job", || cluster.has("began").then_some(()));
    let job = |flags: &str| {
        cluster.ask(&format!("srun {flags} true"));
        let is_over = || cluster.ask("squeue --noheader").stdout.lines().count() == 1;
        eventually("its epilog", || is_over().then_some(()));
    };
    cluster.farm.write("sick-0", "");
    job("");
    job("--gres gpu:1");
    assert_eq!((&*cluster.read("probed"), &*cluster.node()), ("1\n", "mixed none\n"));

    cluster.farm.write("sick-1", "");
    cluster.farm.write("node.toml", "broken");
    job("--gres gpu:1");
    assert_eq!(cluster.node(), "mixed none\n");
    cluster.configure();
    job("--gres gpu:1");
    cluster.await_node("draining Epilog error");
    assert!(cluster.read("run/epilog-exit-1.log").contains("[site_test]"));
}

#[test]
fn a_job_starts_only_once_the_test_is_gone_which_then_waits_and_is_run_again() {
    let mut cluster = Cluster::start("Prolog=~/prolog.sh\nEpilog=~/epilog.sh");
    cluster.declare("long", "test -e done || { echo $$ > test-{board}; exec sleep 900; }");
    cluster.farm.start_coordinator();
    // So seldom asked that only the prolog can have stopped the test.
    cluster.farm.write("node.toml", &cluster.read("node.toml").replace("1s", "20s"));
    cluster.farm.add("@1", cluster.runtimes.clone(), "--config node.toml");
    let run = cluster.farm.spawn("submit --suite site/long");
    let started = |board| {
        eventually("the test", || cluster.read(&format!("test-{board}")).trim().parse().ok())
    };
    let [first, second]: [u32; 2] = [0, 1].map(started);

    let script = format!("test ! -e /proc/{first} -a ! -e /proc/{second} || exit 9");
    cluster
        .farm
        .write("job.sh", &format!("{script}; touch began; until test -e done; do sleep 0.1; done"));
    let job = cluster.tool("srun sh job.sh");
    eventually("the job", || (cluster.has("began") && !is_alive(first)).then_some(()));
    cluster.tool("slurm/idle.sh").wait().exits(1);
    cluster.farm.ctl("nodes").says("not idle");
    // A job shows by its step too, and Slurm's own process does not.
    cluster.tool("find run/jobs -type f -delete").wait().exits(0);
    cluster.tool("slurm/idle.sh").wait().exits(1);
    cluster.farm.write("done", "");
    job.wait().exits(0);
    run.wait().exits(0).says("2 pass");
    assert_eq!(cluster.node(), "idle none\n");
}

#[test]
fn the_coordinator_drains_and_resumes_but_leaves_anothers_hold() {
    let mut cluster = Cluster::start("");
    cluster.farm.write("farm.toml", "server.on_change.command = ['slurm/on-change.sh']");
    cluster.farm.set_environment(vec![("FARM_CONFIG", "farm.toml".into())]);
    cluster.farm.start_coordinator();
    cluster.system.answer(0, UNCORRECTED, "0 1");
    cluster.farm.add("@1", cluster.runtimes.clone(), "");
    cluster.await_node("drained gpufarm: [uncorrectable_error]");

    let call = |words: &str| cluster.tool(&format!("slurm/on-change.sh {words}")).wait();
    call("resume @1 healthy").exits(0);
    assert_eq!(cluster.node(), "idle none\n");
    call("drain @1 unhealthy a\"$(id);State=DOWN").exits(0);
    assert_eq!(cluster.node(), "drained gpufarm: a\"$(id);State=DOWN\n");
    cluster.ask("scontrol update NodeName=@1 State=DRAIN Reason=mine");
    call("drain @1 unhealthy why").exits(75).says("somebody else");
    call("resume @1 healthy").exits(0);
    assert_eq!(cluster.node(), "drained mine\n");
    call("drain stranger unhealthy why").exits(75).says("does not know");
}

#[test]
fn a_run_inside_an_allocation_tests_its_gpus_through_srun() {
    let cluster = Cluster::start("");
    let own = cluster.farm.command(&cluster.runtimes, "");
    let mut salloc = Command::new("salloc");
    salloc
        .args(["--gres=gpu:2", FARMCTL])
        .args("run --via srun --suite rng/raw --data kept".split(' '));
    salloc.envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let root = cluster.farm.folder();
    fs::create_dir(root.join("tmp")).unwrap();
    salloc.env("SLURM_CONF", root.join("slurm.conf")).env("TMPDIR", root.join("tmp"));
    // Its idle command would say that the node has a job.
    salloc.env("FARM_CONFIG", "node.toml").env("FARM_SYSTEM_ROOT", cluster.farm.named("@1/system"));
    Process::spawn(salloc.current_dir(root)).wait().exits(0).says("2 pass");
    assert_eq!(fs::read_dir(root.join("tmp")).unwrap().count(), 0);
    cluster.farm.ctl("run --via srun").exits(2).says("needs an allocation");
}
