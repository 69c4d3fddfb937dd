//! Delivers one signal's requests, oldest first and one at a time.

use std::sync::Arc;

use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    task::JoinHandle,
    time,
};

use super::{
    destination::Target,
    ledger::Trouble,
    outbox::Outbox,
    request::Signal,
    transport::{Outcome, Transport},
};
use crate::{
    config::toml_file::Invalid,
    model::Certificate,
    outbound::{self, Backoff, Files},
};

pub(super) struct Sender {
    target: Target,
    /// What `transport` and `certificates` were made from.
    files: Files,
    certificates: Vec<Certificate>,
    transport: watch::Sender<Arc<Transport>>,
    outbox: Arc<Outbox>,
    hurry: Arc<Notify>,
    runtime: Handle,
    task: JoinHandle<()>,
}

impl Sender {
    pub(super) fn start(
        target: &Target,
        outbox: &Arc<Outbox>,
        runtime: &Handle,
    ) -> Result<Self, Invalid> {
        let files = Files::read(&target.files)?;
        let (transport, certificates) = prepare(target, &files, runtime)?;
        let (transport, current) = watch::channel(transport);
        let hurry = Arc::new(Notify::new());
        let task = runtime.spawn(deliver(target.signal, outbox.clone(), current, hurry.clone()));
        let (target, outbox, runtime) = (target.clone(), outbox.clone(), runtime.clone());
        Ok(Self { target, files, certificates, transport, outbox, hurry, runtime, task })
    }

    /// Takes up files that have changed. While they are unusable, the last good ones serve.
    pub(super) fn reload_credentials(&mut self) {
        let reloaded = Files::read(&self.target.files).and_then(|files| {
            if files != self.files {
                let (transport, certificates) = prepare(&self.target, &files, &self.runtime)?;
                self.transport.send_replace(transport);
                (self.files, self.certificates) = (files, certificates);
            }
            Ok(())
        });
        let (trouble, signal) = (Trouble::Credentials, self.target.signal);
        match reloaded {
            Ok(()) => self.outbox.mended(trouble, signal, "the OTLP credentials are usable again"),
            Err(invalid) => {
                let message = format!("{invalid}; its last good contents stay in use");
                self.outbox.report(trouble, signal, &message);
            }
        }
    }

    pub(super) fn certificates(&self) -> &[Certificate] {
        &self.certificates
    }

    /// Cuts short one pause, unless the collector asked for it.
    pub(super) fn hurry(&self) {
        self.hurry.notify_one();
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn prepare(
    target: &Target,
    files: &Files,
    runtime: &Handle,
) -> Result<(Arc<Transport>, Vec<Certificate>), Invalid> {
    let credentials = target.credentials(files)?;
    let _inside = runtime.enter();
    let transport = Transport::new(target, credentials.headers, credentials.tls)?;
    Ok((Arc::new(transport), credentials.certificates))
}

async fn deliver(
    signal: Signal,
    outbox: Arc<Outbox>,
    transport: watch::Receiver<Arc<Transport>>,
    hurry: Arc<Notify>,
) {
    let mut backoff = Backoff::default();
    loop {
        let (ticket, request) = outbox.next(signal).await;
        let transport = transport.borrow().clone();
        let outcome = transport.send(&request.body).await;
        outbox.settle(ticket, request, &outcome);
        let Outcome::Retry { after, .. } = outcome else {
            backoff = Backoff::default();
            continue;
        };
        outbound::heed(after).await;
        let _ = time::timeout(backoff.pause(), hurry.notified()).await;
    }
}
