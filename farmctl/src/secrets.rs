//! Keeps a token or a password that was typed in the wrong place out of messages, logs and the store.

use clap::{ArgMatches, CommandFactory, FromArgMatches, error::ErrorKind};
use gpufarm_pki::JoinToken;

/// The arguments that are meant to hold one, and that no message repeats.
const SECRET_ARGUMENTS: [&str; 4] = ["join", "token", "token_id", "store"];
const MISPLACED: &str = "holds a join token or a password, which is not repeated here: a token \
    goes to `agent --join` or `pki join`, and a database's URL to --store";

/// Like clap's own `parse`, whose errors and help would repeat arguments and variables.
pub fn parse_arguments<T: CommandFactory + FromArgMatches>() -> T {
    let mut command = T::command();
    let parsed = match command.try_get_matches_from_mut(std::env::args_os()) {
        Ok(matches) => match misplaced(&matches) {
            Some(name) => Err(command
                .error(ErrorKind::InvalidValue, format!("the argument {name:?} {MISPLACED}"))),
            None => T::from_arg_matches(&matches),
        },
        Err(error) if may_show_secret(&error.to_string()) => Err(command.error(
            ErrorKind::InvalidValue,
            format!("an argument or a FARM_ variable {MISPLACED}"),
        )),
        Err(error) => Err(error),
    };
    parsed.unwrap_or_else(|error| error.exit())
}

/// The name of an argument that holds a secret, and is not meant to.
fn misplaced(matches: &ArgMatches) -> Option<&str> {
    let holds_secret = |name: &&str| {
        let mut values = matches.try_get_raw(name).ok().flatten().into_iter().flatten();
        !SECRET_ARGUMENTS.contains(name) && values.any(|value| is_secret(&value.to_string_lossy()))
    };
    let own = matches.ids().map(|id| id.as_str()).find(holds_secret);
    own.or_else(|| misplaced(matches.subcommand()?.1))
}

/// Whether the text has a join token, or a URL with a password.
pub fn is_secret(text: &str) -> bool {
    let has_password = |rest: &str| {
        let authority = rest.split('/').next().unwrap_or_default();
        has_user_and_password(authority) || rest.contains("password=")
    };
    text.contains(JoinToken::PREFIX) || text.split("://").skip(1).any(has_password)
}

/// Wider than [`is_secret`], since hiding a message does less harm than refusing an argument.
fn may_show_secret(message: &str) -> bool {
    let mut quoted = message.split(['\'', '[']);
    is_secret(message)
        || quoted.any(|text| {
            let line = text.lines().next().unwrap_or_default();
            has_user_and_password(line.rsplit([' ', '/']).next().unwrap_or_default())
        })
}

fn has_user_and_password(authority: &str) -> bool {
    authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_token_or_a_url_with_a_password_is_a_secret() {
        for secret in [
            "gpufarm1-ab-cd",
            "postgres://u:p@db/x",
            "https://u:p,q@head",
            "postgres://u@db/x?password=p",
        ] {
            assert!(is_secret(secret), "{secret}");
        }
        for plain in
            ["postgres://u@db:5432/x", "mailto:ops@example.com", "https://wiki:8080/x?by=a@b"]
        {
            assert!(!is_secret(plain), "{plain}");
        }
    }
}
