//! Refuses to run a command that another user could have changed.
//!
//! Root trusts only files and folders that root owns and alone can write. Any other user trusts all
//! that is not writable by everybody, so that teams can share a folder.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rustix::fs::{StatVfsMountFlags, statvfs};

/// These run the file that their first plain argument names.
const INTERPRETERS: [&str; 7] = ["sh", "bash", "dash", "zsh", "python", "perl", "ruby"];
/// As in the kernel.
const MAX_LINKS: usize = 40;

/// Checks a program with its arguments, as a config file gives it.
pub fn check_words(words: &[String]) -> Result<(), String> {
    words
        .split_first()
        .map_or(Ok(()), |(program, rest)| check_command(Command::new(program).args(rest)))
}

/// Checks the program, and the scripts and programs among its arguments.
pub fn check_command(command: &Command) -> Result<(), String> {
    let folder = command.get_current_dir().unwrap_or(Path::new("."));
    command.get_current_dir().map_or(Ok(()), check_path)?;
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    let name = Path::new(command.get_program());
    let program = if name.components().count() > 1 {
        Some(folder.join(name))
    } else {
        let own = command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value);
        let search = own.map(OsStr::to_owned).or_else(|| env::var_os("PATH")).unwrap_or_default();
        env::split_paths(&search).map(|entry| folder.join(entry).join(name)).find(is_program)
    };
    // As in python3.12.
    let stem = name
        .file_name()
        .and_then(OsStr::to_str)
        .map(|it| it.trim_end_matches(|c: char| !c.is_alphabetic()));
    let is_interpreter = stem.is_some_and(|stem| INTERPRETERS.contains(&stem));
    let plain = || command.get_args().filter(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let script =
        plain().next().map(|word| folder.join(word)).filter(|it| is_interpreter && it.is_file());
    let others = plain().map(|word| folder.join(word)).filter(is_program);
    program.into_iter().chain(script).chain(others).try_for_each(|path| check_path(&path))
}

/// Checks a file or a folder, and every folder and link on the way to it.
pub fn check_path(path: &Path) -> Result<(), String> {
    let is_root = rustix::process::geteuid().is_root();
    let mut paths = vec![std::path::absolute(path).map_err(|error| error.to_string())?];
    for _ in 0..MAX_LINKS {
        let Some(path) = paths.pop() else { return Ok(()) };
        // In a sticky folder, such as /tmp, nobody can replace what is there already.
        let mut has_child = false;
        for part in path.ancestors() {
            let Ok(metadata) = part.symlink_metadata() else { continue };
            if let (Ok(target), Some(parent)) = (fs::read_link(part), part.parent()) {
                let rest = path.strip_prefix(part).unwrap_or(Path::new(""));
                paths.push(parent.join(target).join(rest).components().collect());
            }
            let is_guarded = has_child && metadata.mode() & 0o1000 != 0;
            if let Some(hint) = hint(&metadata, is_root, is_guarded || is_kubernetes_volume(part)) {
                let shown = part.display();
                return Err(format!(
                    "another user could change {shown}, and so run anything as this one: {hint} {shown}"
                ));
            }
            has_child = true;
        }
    }
    Err(format!("{} leads through too many links", path.display()))
}

fn hint(metadata: &Metadata, is_root: bool, is_guarded: bool) -> Option<&'static str> {
    let mode = if metadata.is_symlink() || is_guarded { 0 } else { metadata.mode() };
    if is_root && metadata.uid() != 0 {
        Some("chown root")
    } else if mode & 0o002 != 0 {
        Some("chmod o-w")
    } else {
        (is_root && mode & 0o020 != 0 && metadata.gid() != 0).then_some("chmod g-w")
    }
}

/// The kubelet gives the folder of a ConfigMap mode 0777, and mounts it read-only.
fn is_kubernetes_volume(folder: &Path) -> bool {
    folder.join("..data").symlink_metadata().is_ok_and(|link| link.uid() == 0)
        && statvfs(folder).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_folder_that_everybody_can_write_is_found_above_a_program_a_script_or_a_link() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name).display().to_string();
        fs::create_dir_all(at("open/inner")).unwrap();
        fs::write(at("open/inner/test.sh"), "").unwrap();
        symlink("open/inner/test.sh", at("link")).unwrap();
        let commands = [
            vec![at("open/inner/test.sh")],
            vec![at("open/not-there-yet")],
            vec![at("link")],
            vec!["sh".into(), "-e".into(), at("link")],
        ];
        commands.iter().for_each(|words| check_words(words).unwrap());

        fs::set_permissions(at("open"), PermissionsExt::from_mode(0o777)).unwrap();
        for words in commands {
            assert!(
                check_words(&words).unwrap_err().ends_with(&format!("chmod o-w {}", at("open")))
            );
        }
        check_words(&["test".into(), "-e".into(), at("link")]).unwrap();
    }
}
