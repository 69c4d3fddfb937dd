//! Who sent a command. The name comes from the kernel, since a client can put any name in its request.

use std::{io, time::Duration};

use tokio::{net::UnixStream, process::Command, time::timeout};

/// A directory service may be slow, and a command must not wait for it.
const LOOKUP_WITHIN: Duration = Duration::from_secs(2);
/// The login uid of a process that no login started.
const NO_LOGIN: u32 = u32::MAX;

/// The user at the other end.
pub(super) async fn of(stream: &UnixStream) -> io::Result<String> {
    let peer = stream.peer_cred()?;
    Ok(describe(peer.uid(), peer.pid().and_then(login_uid)).await)
}

/// The user of this process, for a command that it carries out itself.
pub async fn current_user() -> String {
    let pid = rustix::process::getpid().as_raw_nonzero().get();
    describe(rustix::process::geteuid().as_raw(), login_uid(pid)).await
}

/// Under sudo everyone is root, and the login uid still shows who it is.
fn login_uid(pid: i32) -> Option<u32> {
    let text = crate::files::read_text(format!("/proc/{pid}/loginuid").as_ref()).ok()?;
    text.trim().parse().ok().filter(|&uid| uid != NO_LOGIN)
}

async fn describe(uid: u32, login: Option<u32>) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let user = format!("{}@{host}", name(uid).await);
    match login {
        Some(login) if login != uid => format!("{} as {user}", name(login).await),
        _ => user,
    }
}

/// `id` also knows the users of a directory service.
async fn name(uid: u32) -> String {
    let mut lookup = Command::new("id");
    lookup.args(["-un", &uid.to_string()]).kill_on_drop(true);
    match timeout(LOOKUP_WITHIN, lookup.output()).await {
        Ok(Ok(found)) if found.status.success() => {
            format!("{:.64}", String::from_utf8_lossy(&found.stdout).trim())
        }
        _ => format!("uid {uid}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_peer_is_named_by_its_credentials() {
        let (_client, server) = UnixStream::pair().unwrap();
        assert_eq!(of(&server).await.unwrap(), current_user().await);
    }

    #[tokio::test]
    async fn the_user_who_logged_in_is_named_beside_the_one_that_they_became() {
        let named = describe(54_321, Some(54_322)).await;
        assert!(named.starts_with("uid 54322 as uid 54321@"), "{named}");
        assert!(describe(54_321, Some(54_321)).await.starts_with("uid 54321@"));
    }
}
