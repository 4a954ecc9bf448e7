//! The measurements, each of which prints its own lines.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpufarm_core::Batch;
use gpufarm_model::{
    NodeFilter, ProfileSource, ResultFilter, ResultId, RunId, RunRequest, RunSummary, Selection,
    Verdict,
};
use gpufarm_store::Store;
use tokio::process::Child;
use tokio::time::{Instant, sleep};

use crate::fleet::{Shared, reach};
use crate::node;
use crate::site::{Site, cpu_time, mib};

const REPEATS: usize = 5;
const FEW_CASES: [&str; 3] = ["rng/init", "rng/raw", "rng/uniform"];

pub struct Bench {
    /// First, so that it is killed before its store is removed.
    pub leader: Child,
    pub site: Site,
    pub nodes: usize,
    pub profile: String,
    pub fleet: Arc<Shared>,
    /// The last run on the whole fleet.
    pub run: RunId,
    pub stored: u64,
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

fn seconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64()
}

impl Bench {
    fn memory(&self) -> Result<String> {
        let (now, peak) = (mib(&self.leader, "VmRSS")?, mib(&self.leader, "VmHWM")?);
        Ok(format!("{now:.0} MiB, at most {peak:.0}"))
    }

    fn request(&self, selection: Selection, only_one: bool) -> Result<RunRequest> {
        let names = only_one.then(|| node::numbered(0)).transpose()?.map(|node| node.identity.node);
        let nodes = NodeFilter { names: names.into_iter().collect(), ..NodeFilter::default() };
        Ok(RunRequest { selection, nodes, ..RunRequest::default() })
    }

    fn whole_profile(&self) -> Selection {
        Selection {
            profile: Some(ProfileSource::BuiltIn(self.profile.clone())),
            ..Selection::default()
        }
    }

    fn few_cases() -> Result<Selection> {
        let suites = FEW_CASES.map(str::parse).into_iter().collect::<Result<_, _>>()?;
        Ok(Selection { suites, ..Selection::default() })
    }

    async fn finish(&self, mut run: RunSummary) -> Result<RunSummary> {
        let mut updates = self.site.client().await?.watch(run.id, None).await?;
        while let Some(update) = updates.next().await? {
            run = update.run;
        }
        ensure!(run.verdict == Some(Verdict::Pass), "run {} did not pass: {run:?}", run.id);
        Ok(run)
    }

    pub async fn connect(&mut self) -> Result<()> {
        self.site.client().await?;
        let empty = mib(&self.leader, "VmRSS")?;
        for number in 0..self.nodes {
            let node = node::numbered(number)?;
            let coordinators = self.site.coordinators(self.site.certify(&node.identity.node)?)?;
            self.fleet.launch(node, coordinators.dialler()?);
            // A fleet is enrolled by degrees. `restart` has it come all at once.
            reach(&self.fleet.connections, number.saturating_sub(200)).await?;
        }
        reach(&self.fleet.connections, self.nodes).await?;

        sleep(Duration::from_secs(3)).await;
        let (began, before) = (Instant::now(), cpu_time(&self.leader)?);
        sleep(Duration::from_secs(5)).await;
        let share = (cpu_time(&self.leader)? - before).as_secs_f64() / seconds(began) * 100.0;
        println!(
            "{} idle agents: {} ({empty:.0} with none); {share:.0}% of a core",
            self.nodes,
            self.memory()?
        );
        Ok(())
    }

    pub async fn latency(&mut self) -> Result<()> {
        let (client, mut times) = (self.site.client().await?, Vec::new());
        for _ in 0..21 {
            let (mut assigned, began) = (self.fleet.assigned.subscribe(), Instant::now());
            let first = async { assigned.changed().await.map(|()| began.elapsed()) };
            let (run, first) =
                tokio::join!(client.submit(self.request(Self::few_cases()?, true)?), first);
            times.push(first?);
            self.stored += self.finish(run?).await?.counts.total();
        }
        println!("submit to the first shard on an idle agent: {:.1} ms", median(times));
        Ok(())
    }

    pub async fn ingest(&mut self) -> Result<()> {
        let client = self.site.client().await?;
        let (began, before) = (Instant::now(), cpu_time(&self.leader)?);
        let run =
            self.finish(client.submit(self.request(self.whole_profile(), false)?).await?).await?;
        let (results, time) = (run.counts.total(), seconds(began));
        let each = (cpu_time(&self.leader)? - before).as_secs_f64() * 1e6 / results as f64;
        (self.run, self.stored) = (run.id, self.stored + results);
        println!(
            "{}: {results} results in {time:.1} s, {:.0} a second, {each:.1} us of CPU each; {}; store {} MiB",
            self.profile,
            results as f64 / time,
            self.memory()?,
            self.site.store_mib()?,
        );
        ensure!(
            self.fleet.losses.load(Relaxed).is_multiple_of(self.nodes),
            "agents lost their connections"
        );
        Ok(())
    }

    /// The same, beside a report on the fleet each second and an export that nobody reads.
    pub async fn queried(&mut self) -> Result<()> {
        let _stalled =
            self.site.command(&format!("results {}", self.run)).stdout(Stdio::piped()).spawn()?;
        let mut health = self.site.command("health");
        let asking = async {
            while health.stdout(Stdio::null()).status().await?.success() {
                sleep(Duration::from_secs(1)).await;
            }
            anyhow::bail!("farmctl health failed")
        };
        print!("beside queries, ");
        tokio::select! {
            ended = self.ingest() => ended,
            ended = asking => ended,
        }
    }

    /// The baseline: the same results, committed to a store of the same kind by one thread.
    pub async fn bare(&mut self) -> Result<()> {
        let mut results =
            self.site.client().await?.results(self.run, ResultFilter::default()).await?;
        let mut batch = Batch { results: results.next_few(8192).await?, ..Batch::default() };
        drop(results);
        let location = self.site.spare_store()?;
        let rate = tokio::task::spawn_blocking(move || {
            let (store, began, mut last) = (Store::open(&location)?, Instant::now(), 0);
            while began.elapsed() < Duration::from_secs(5) {
                for result in &mut batch.results {
                    last += 1;
                    result.id = ResultId(last);
                }
                store.commit(&batch)?;
            }
            anyhow::Ok(last as f64 / seconds(began))
        });
        println!("the bare store: {:.0} a second", rate.await??);
        Ok(())
    }

    pub async fn reports(&mut self) -> Result<()> {
        println!("whole commands, with {} results stored:", self.stored);
        let qualify = format!("qualify --profile {}", self.profile);
        // `runs` is the baseline: a process, a handshake, and next to no work.
        for words in ["runs", "health node00001", "health", "health --format json", &qualify] {
            let mut times = Vec::new();
            for _ in 0..REPEATS {
                times.push(self.site.measure(words).await?.time);
            }
            println!("  {:>6.0} ms  farmctl {words}", median(times));
        }
        Ok(())
    }

    pub async fn exports(&mut self) -> Result<()> {
        let client = self.site.client().await?;
        let small =
            self.finish(client.submit(self.request(self.whole_profile(), true)?).await?).await?;
        let large = client.run(self.run).await?;
        println!("the client's memory, for {} and for {} rows:", small.cells, large.cells);
        for words in [
            "results --format jsonl",
            "report --format csv",
            "report --format junit",
            "report --format ocp",
            "report --format html",
        ] {
            let few = self.site.measure(&format!("{words} {}", small.id)).await?.peak_mib;
            let many = self.site.measure(&format!("{words} {}", large.id)).await?;
            println!(
                "  {few:.0} and {:.0} MiB, in {:.1?}  farmctl {words}",
                many.peak_mib, many.time
            );
        }
        Ok(())
    }

    pub async fn inventory(&mut self) -> Result<()> {
        for size in [10_000, 100_000] {
            let columns: String = (0..size).map(|column| format!(",c{column}")).collect();
            self.site
                .write("wide.csv", &format!("node,gpus{columns}\nwide,8{}\n", ",".repeat(size)))?;
            self.site.write("long.csv", &format!("node,gpus\ndeclared[1-{size}],8\n"))?;
            let import = self.site.measure("inventory import --replace wide.csv").await?.time;
            self.site.measure("inventory import --replace long.csv").await?;
            let mut times = Vec::new();
            for _ in 0..REPEATS {
                times.push(self.site.measure("qualify --profile quick").await?.time);
            }
            println!(
                "{size} columns imported in {import:.0?}; {size} nodes qualified in {:.0} ms",
                median(times)
            );
        }
        Ok(())
    }

    pub async fn backup(&mut self) -> Result<()> {
        let time = self.site.measure("backup farm.backup").await?.time;
        println!("a backup of {} results: {time:.1?}; {}", self.stored, self.memory()?);
        Ok(())
    }

    pub async fn restart(&mut self) -> Result<()> {
        let connections = self.fleet.connections.load(Relaxed);
        self.leader.kill().await?;
        let began = Instant::now();
        self.leader = self.site.start_coordinator(0)?;
        self.site.client().await?;
        let answering = seconds(began);
        reach(&self.fleet.connections, connections + self.nodes).await?;
        println!(
            "kill and restart, with {} results stored: answers after {answering:.1} s, all agents back after {:.1} s; {}",
            self.stored,
            seconds(began),
            self.memory()?,
        );
        Ok(())
    }

    /// Kills the leader while every node is in mid-shard.
    pub async fn failover(&mut self) -> Result<()> {
        self.site.addresses.get(1).context("a failover takes --postgres")?;
        let standby = self.site.start_coordinator(1)?;
        self.fleet.set_pace(Duration::from_millis(self.nodes.max(2000) as u64));
        let client = self.site.client().await?;
        let run = client.submit(self.request(Self::few_cases()?, false)?).await?;
        while client.run(run.id).await?.counts.total() < u64::from(run.devices) / 2 {
            sleep(Duration::from_millis(100)).await;
        }

        let workers = self.fleet.workers.load(Relaxed);
        self.leader.kill().await?;
        let began = Instant::now();
        self.leader = standby;
        reach(&self.fleet.workers, workers + 1).await?;
        let first = seconds(began);
        reach(&self.fleet.workers, workers + self.nodes).await?;
        println!(
            "failover: an agent has had a result acknowledged {first:.1} s after the kill, and every agent after {:.1} s",
            seconds(began)
        );

        self.fleet.set_pace(Duration::ZERO);
        let run = self.finish(run).await?;
        let mut results =
            self.site.client().await?.results(run.id, ResultFilter::default()).await?;
        let mut count = 0;
        while results.next().await?.is_some() {
            count += 1;
        }
        ensure!(count == run.cells, "{count} results for {} cells", run.cells);
        println!("  the run passed, with one result for each of its {count} cells");
        Ok(())
    }

    /// A real agent on this machine's devices, after it has run a test.
    pub async fn idle_agent(&mut self) -> Result<()> {
        let credentials = self.site.certify(&"real".parse()?)?;
        let mut agent = self.site.command("agent --name real --data agent --include-cpu");
        let agent = agent.env("FARM_CREDENTIALS", credentials.0).spawn()?;
        let client = self.site.client().await?;
        let filter = NodeFilter { names: ["real".parse()?].into(), ..NodeFilter::default() };
        while client.nodes(filter.clone()).await.is_err() {
            cpu_time(&agent)?;
            sleep(Duration::from_millis(100)).await;
        }
        self.site.measure("submit --nodes real").await?;

        let (began, before) = (Instant::now(), cpu_time(&agent)?);
        sleep(Duration::from_secs(60)).await;
        let share = (cpu_time(&agent)? - before).as_secs_f64() / seconds(began) * 100.0;
        let maps =
            std::fs::read_to_string(format!("/proc/{}/maps", agent.id().context("it has ended")?))?;
        let libraries =
            ["libcuda", "libOpenCL", "libamdhip", "libnvidia", "/dev/nvidia", "/dev/kfd"];
        let mapped: Vec<_> = libraries.into_iter().filter(|name| maps.contains(name)).collect();
        println!(
            "an idle agent: {:.1} MiB, {share:.2}% of a core, GPU libraries {mapped:?}",
            mib(&agent, "VmRSS")?
        );
        Ok(())
    }
}
