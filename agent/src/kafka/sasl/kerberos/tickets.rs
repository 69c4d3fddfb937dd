//! Gets, keeps and renews tickets.
//!
//! - All clients of this process share the tickets of one principal.
//! - One thread at a time asks the KDC for them. It goes on after its caller has given up.
//! - A login that has a valid ticket never waits for the KDC. It only starts the renewal, so no
//!   timer runs, and a KDC may be away for half of a ticket's life.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::{
    task::spawn_blocking,
    time::{Instant, timeout},
};

use super::{
    Kerberos, KerberosError,
    library::{self, Session, Times},
    names,
};
use crate::{backoff::Backoff, locked, series::WallTime};

/// It is shorter than any caller waits, or a silent KDC would look like a silent broker.
const DEADLINE: Duration = Duration::from_secs(3);
/// Kerberos allows this many seconds between two clocks, unless `krb5.conf` says otherwise.
const USUAL_SKEW: u64 = 300;
/// Each refused login can count towards a lock of the account.
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

static ACCOUNTS: Mutex<Vec<Weak<Account>>> = Mutex::new(Vec::new());

type Result<T> = std::result::Result<T, KerberosError>;

/// The tickets of one principal.
pub(super) struct Account {
    /// Its keytab may have changed since.
    settings: Kerberos,
    kdc: Arc<tokio::sync::Mutex<Kdc>>,
    /// By the host that the agent knows the broker by.
    tickets: Mutex<BTreeMap<String, Arc<Ticket>>>,
    /// Why the last renewal failed, while an earlier ticket still served.
    pub renewal_error: Mutex<Option<KerberosError>>,
}

pub(super) struct Ticket {
    pub service: String,
    pub cache: String,
    lifetime: Lifetime,
    keytab_digest: String,
    /// The cache ends with it.
    _session: Arc<Mutex<Session>>,
}

/// Only the thread that asks the KDC has this.
#[derive(Default)]
struct Kdc {
    login: Option<Login>,
    refusal: Option<Refusal>,
}

struct Login {
    session: Arc<Mutex<Session>>,
    /// The same moment on our clock and on the KDC's.
    began: (Instant, u32),
    lifetime: Lifetime,
    keytab_digest: String,
    /// The cache would return their tickets again, so a renewal for them needs a new login.
    served: BTreeSet<String>,
}

struct Refusal {
    error: KerberosError,
    keytab_digest: String,
    retry_at: Instant,
    backoff: Backoff,
}

#[derive(Clone, Copy)]
struct Lifetime {
    renew_at: Instant,
    usable_until: Instant,
}

impl Lifetime {
    fn new(now: Instant, (began, kdc_began): (Instant, u32), times: Times) -> Self {
        let end = began + Duration::from_secs(times.end.saturating_sub(kdc_began).into());
        let left = end.saturating_duration_since(now);
        // The KDC counts whole seconds, and the broker's clock may be ahead.
        let margin = (left / 10).clamp(Duration::from_secs(2), Duration::from_secs(USUAL_SKEW));
        let usable = left.saturating_sub(margin);
        Self { renew_at: now + usable.min(left / 2), usable_until: now + usable }
    }
}

impl Account {
    pub(super) fn of(settings: &Kerberos) -> Arc<Self> {
        let mut accounts = locked(&ACCOUNTS);
        accounts.retain(|account| account.strong_count() > 0);
        let mut living = accounts.iter().filter_map(Weak::upgrade);
        if let Some(account) = living.find(|it| it.settings.is_same_account(settings)) {
            return account;
        }
        let account = Arc::new(Self {
            settings: settings.clone(),
            kdc: Arc::default(),
            tickets: Mutex::default(),
            renewal_error: Mutex::default(),
        });
        accounts.push(Arc::downgrade(&account));
        account
    }

    pub(super) async fn ticket(
        self: &Arc<Self>,
        settings: &Kerberos,
        host: &str,
    ) -> Result<Arc<Ticket>> {
        let (account, own_settings, own_host) = (self.clone(), settings.clone(), host.to_owned());
        let fetch = move |kdc: &mut Kdc| account.fetch(kdc, &own_settings, &own_host);
        if let Some(ticket) = self.usable(host) {
            let is_due = Instant::now() >= ticket.lifetime.renew_at
                || ticket.keytab_digest != settings.keytab_digest;
            if is_due && let Ok(mut kdc) = self.kdc.clone().try_lock_owned() {
                spawn_blocking(move || fetch(&mut kdc));
            }
            return Ok(ticket);
        }
        let fetched = async {
            let mut kdc = self.kdc.clone().lock_owned().await;
            if let Some(ticket) = self.usable(host) {
                return Ok(ticket);
            }
            let fetched = spawn_blocking(move || fetch(&mut kdc)).await;
            fetched.map_err(|error| KerberosError::Other(error.to_string()))?
        };
        timeout(DEADLINE, fetched).await.unwrap_or_else(|_| {
            let cause = "it, or the name service, gave no answer in 3 s".into();
            Err(KerberosError::KdcUnreachable { file: settings.krb5_file.clone(), cause })
        })
    }

    /// Call it when a broker refuses the ticket. It may have got a new key since.
    pub(super) fn forget(&self, host: &str) {
        locked(&self.tickets).remove(host);
    }

    fn usable(&self, host: &str) -> Option<Arc<Ticket>> {
        let ticket = locked(&self.tickets).get(host).cloned();
        ticket.filter(|ticket| Instant::now() < ticket.lifetime.usable_until)
    }

    fn fetch(&self, kdc: &mut Kdc, settings: &Kerberos, host: &str) -> Result<Arc<Ticket>> {
        let fetched = kdc.login(settings, host).and_then(|login| login.ticket(settings, host));
        match fetched {
            Ok(ticket) => {
                let ticket = Arc::new(ticket);
                *locked(&self.renewal_error) = None;
                let mut tickets = locked(&self.tickets);
                tickets.retain(|_, each| Instant::now() < each.lifetime.usable_until);
                tickets.insert(host.into(), ticket.clone());
                Ok(ticket)
            }
            Err(error) => {
                if self.usable(host).is_some() {
                    *locked(&self.renewal_error) = Some(error.clone());
                }
                Err(error)
            }
        }
    }
}

impl Kdc {
    /// Returns a login that can get a new ticket for `host`.
    fn login(&mut self, settings: &Kerberos, host: &str) -> Result<&mut Login> {
        let (now, digest) = (Instant::now(), &settings.keytab_digest);
        let will_do = |login: &mut Login| {
            now < login.lifetime.renew_at
                && login.keytab_digest == *digest
                && !login.served.contains(host)
        };
        if let Some(login) = self.login.take_if(will_do) {
            return Ok(self.login.insert(login));
        }
        self.refusal.take_if(|refusal| refusal.keytab_digest != *digest);
        if let Some(refusal) = self.refusal.as_ref().filter(|refusal| now < refusal.retry_at) {
            return Err(refusal.error.clone());
        }
        let mut backoff = self.refusal.take().map_or(BACKOFF, |refusal| refusal.backoff);
        match Login::new(settings) {
            Ok(login) => Ok(self.login.insert(login)),
            Err(error) => {
                let (retry_at, keytab_digest) =
                    (Instant::now() + backoff.next_delay(), digest.clone());
                self.refusal =
                    Some(Refusal { error: error.clone(), keytab_digest, retry_at, backoff });
                Err(error)
            }
        }
    }
}

impl Login {
    fn new(settings: &Kerberos) -> Result<Self> {
        let mut session = open_session(settings)?;
        let started = Instant::now();
        let times = session.log_in(&settings.principal, &settings.keytab);
        let times =
            times.map_err(|why| KerberosError::explain(why, settings, &settings.principal))?;

        // The library would adopt the KDC's time. The broker on this host does not, and it would
        // refuse the login without saying why.
        let ahead = (WallTime::now().as_millis() / 1000).cast_signed() - i64::from(times.logged_in);
        let allowed = session.setting("libdefaults", "clockskew").and_then(|it| it.parse().ok());
        if ahead.unsigned_abs() > allowed.unwrap_or(USUAL_SKEW).saturating_add(1) {
            return Err(KerberosError::ClockSkew(Some((ahead as f64 / 60.0).round() as i64)));
        }
        let began = (started, times.logged_in);
        Ok(Self {
            session: Arc::new(Mutex::new(session)),
            began,
            lifetime: Lifetime::new(Instant::now(), began, times),
            keytab_digest: settings.keytab_digest.clone(),
            served: BTreeSet::new(),
        })
    }

    fn ticket(&mut self, settings: &Kerberos, host: &str) -> Result<Ticket> {
        let (service, times) = request(&mut locked(&self.session), settings, host)?;
        self.served.insert(host.into());
        Ok(Ticket {
            service,
            cache: locked(&self.session).cache_name(),
            lifetime: Lifetime::new(Instant::now(), self.began, times),
            keytab_digest: self.keytab_digest.clone(),
            _session: self.session.clone(),
        })
    }
}

pub(super) fn open_session(settings: &Kerberos) -> Result<Session> {
    Session::new(library::load()?, &settings.krb5_file).map_err(|failure| {
        let cause = crate::kafka::error::quote(&failure.text);
        KerberosError::Krb5File { file: settings.krb5_file.clone(), cause }
    })
}

/// Returns the service principal that the KDC knows for `host`, and the times of its ticket.
fn request(session: &mut Session, settings: &Kerberos, host: &str) -> Result<(String, Times)> {
    let ask = |session: &mut Session, host: &str| {
        let service = names::principal(session, &settings.service, host, &settings.principal);
        match session.request(&service) {
            Ok(times) => Ok((service, times)),
            Err(failure) => Err(KerberosError::explain(failure, settings, &service)),
        }
    };
    let first = names::service_host(session, host);
    let mut unknown = match ask(session, &first) {
        Err(KerberosError::UnknownService(service)) => vec![service],
        answer => return answer,
    };
    for other in names::other_hosts(session, host) {
        match ask(session, &other) {
            Err(KerberosError::UnknownService(service)) => unknown.push(service),
            answer => return answer,
        }
    }
    Err(KerberosError::UnknownService(unknown.join(" or ")))
}
