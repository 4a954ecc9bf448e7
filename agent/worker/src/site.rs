//! Runs a test of the site's, as a child process that has the worker's devices.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use gpufarm_model::{Device, Group, Observation, Outcome, Phase};
use gpufarm_pipe::{Progress, SCRATCH_VARIABLE, SiteWork, Work};
use gpufarm_site::{Placeholder, SiteTest, Transcript};
use gpufarm_suites::framework::{Stopwatch, while_ticking};

use crate::enumerate::enumerate;
use crate::pipe::Pipe;
use crate::process_tree;

const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_REPORT_BYTES: u64 = 64 << 20;
/// How long the command's own children may go on writing after it has ended.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);

pub fn run(work: &Work, site: &SiteWork, pipe: &Pipe) -> io::Result<()> {
    let began = Instant::now();
    pipe.send(&Progress::Ready)?;
    let mut stopwatch = Stopwatch::default();
    let seen = attempt(work, site, pipe, &mut stopwatch)
        .unwrap_or_else(|error| Observation::new(Outcome::Error, error.to_string()));
    process_tree::end();
    let load = if seen.outcome.is_tested() { stopwatch.total() } else { Duration::ZERO };
    let observations = seen.bounded().for_each_of(work.devices.len());
    pipe.send(&Progress::Finished { observations, duration: began.elapsed(), load, spent: false })
}

/// The stopwatch runs while the command does.
fn attempt(
    work: &Work,
    site: &SiteWork,
    pipe: &Pipe,
    stopwatch: &mut Stopwatch,
) -> io::Result<Observation> {
    let test =
        SiteTest::parse(work.tasks[0].case.clone(), &site.declaration).map_err(io::Error::other)?;
    let scratch = PathBuf::from(std::env::var_os(SCRATCH_VARIABLE).ok_or(io::ErrorKind::NotFound)?);
    let report = scratch.join("report.xml");
    let fill = |placeholder| {
        Ok((placeholder, value(placeholder, &test, work, site, &report).map_err(io::Error::other)?))
    };
    let values: Vec<_> = test.placeholders().map(fill).collect::<io::Result<_>>()?;
    let (output, input) = io::pipe()?;
    let rank = site.group.as_ref().and_then(|group| group.rank_of(&work.node)).unwrap_or(0);
    thread::sleep(test.delay(rank));
    let mut command = test.command(rank, |placeholder| {
        values
            .iter()
            .find(|(own, _)| *own == placeholder)
            .map(|(_, text)| text.clone())
            .unwrap_or_default()
    });
    command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);

    pipe.send(&Progress::Phase(Phase::Device(0)))?;
    let mut child = process_tree::spawn(&mut command, site.tag).map_err(|error| {
        let program = command.get_program().display();
        io::Error::other(format!(
            "cannot start {program} ({error}): fix the test's file on the node"
        ))
    })?;
    // It holds the writing end of the pipe.
    drop(command);
    let (status, transcript) = thread::scope(|scope| {
        let (done, heard) = mpsc::sync_channel(1);
        let test = &test;
        scope.spawn(move || done.send(listen(test, output)).is_ok());
        stopwatch.set_running(true, Instant::now());
        let status = while_ticking(|| stopwatch.tick(Instant::now()), || child.wait());
        pipe.send(&Progress::Phase(Phase::Host))?;
        let in_time = heard.recv_timeout(OUTPUT_TIMEOUT);
        process_tree::end();
        let transcript = in_time.or_else(|_| {
            let mut late = heard.recv()?;
            late.miss("a process that it started outlived it");
            Ok::<_, mpsc::RecvError>(late)
        });
        io::Result::Ok((status?, transcript.map_err(io::Error::other)?))
    })?;
    let seen = transcript.judge(status, read_report(&report));
    Ok(Observation { symptom: seen.outcome.is_failure().then(|| status.into()), ..seen })
}

/// Copies what it reads to standard error, where the agent finds it if this worker is killed.
struct Echo<R>(R);

impl<R: Read> Read for Echo<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        io::stderr().write_all(&buffer[..length]).ok();
        Ok(length)
    }
}

fn listen(test: &SiteTest, output: impl Read) -> Transcript<'_> {
    let (mut transcript, mut output) = (Transcript::new(test), BufReader::new(Echo(output)));
    loop {
        let mut line = Vec::new();
        match (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => return transcript,
            Ok(length) if length as u64 == MAX_LINE_BYTES => {
                transcript.miss("a line is over 1 MiB")
            }
            Ok(_) => transcript.hear(&String::from_utf8_lossy(&line)),
            Err(_) => {
                transcript.miss("it could not be read");
                return transcript;
            }
        }
    }
}

/// One that is too large is cut, and so will not parse.
fn read_report(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(MAX_REPORT_BYTES).read_to_end(&mut bytes)))
        .map_err(|error| format!("it left no report ({error})"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn value(
    placeholder: Placeholder,
    test: &SiteTest,
    work: &Work,
    site: &SiteWork,
    report: &Path,
) -> Result<String, String> {
    fn joined(each: impl IntoIterator<Item = Option<impl ToString>>) -> Option<String> {
        let each = each.into_iter().map(|value| Some(value?.to_string()));
        Some(each.collect::<Option<Vec<_>>>()?.join(","))
    }
    let devices = work.devices.iter();
    let nodes = || site.group.iter().flat_map(Group::nodes);
    let (text, what) = match placeholder {
        Placeholder::Id => (joined(devices.map(|device| Some(&device.id))), "id"),
        Placeholder::Pci => (joined(devices.map(|device| device.pci)), "PCI address"),
        Placeholder::Board => {
            (site.boards.as_ref().and_then(|all| joined(all.iter().map(Some))), "board")
        }
        Placeholder::Index => {
            // Not the shard's back end, or a run's flags would change what the number means.
            let backend = test.backend().or(work.devices[0].backends().min());
            let listed = enumerate(&work.node, backend.unwrap_or(work.backend)).devices;
            let place = |device: &Device| {
                let by_slot =
                    || listed.iter().position(|own| own.pci.is_some() && own.pci == device.pci);
                listed.iter().position(|own| own.id == device.id).or_else(by_slot)
            };
            (joined(devices.map(place)), "index")
        }
        Placeholder::Rank => (joined([nodes().position(|node| *node == work.node)]), "rank"),
        Placeholder::Leader => (joined([nodes().next()]), "leader"),
        Placeholder::Partner => (joined([nodes().find(|node| **node != work.node)]), "partner"),
        Placeholder::Nodes => (joined(nodes().map(Some)), "group"),
        Placeholder::NodeCount => return Ok(nodes().count().to_string()),
        Placeholder::Count => return Ok(work.devices.len().to_string()),
        Placeholder::Report => return Ok(report.display().to_string()),
    };
    text.ok_or_else(|| {
        format!("the test wants the device's {what}, which is unknown: see `farmctl devices` on the node")
    })
}
