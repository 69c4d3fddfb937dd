//! The client, which picks the connection for each request.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use kafka_protocol::{ResponseError, messages::MetadataRequest};

use super::{
    Address, Dependency, Error, PartitionId, Result, ZooKeeperSession,
    cluster::metadata_request,
    connection::Connection,
    failover::Failover,
    pool::{Attempt, Pool},
    records::Leader,
    registry,
    requests::{MinVersion, Request},
    sasl::{Login, LoginCache},
    settings::{LoginFiles, Security},
};
use crate::{config, locked, model::Certificate};

const MAX_PEERS: usize = 1000;

/// Clones share their connections.
#[derive(Clone)]
pub struct Client(pub(super) Arc<Shared>);

pub(super) struct Shared {
    config: config::Kafka,
    pub(super) local: Arc<Pool>,
    /// The brokers of the latest metadata.
    peers: Mutex<BTreeMap<i32, Arc<Pool>>>,
    /// Opening a key store takes a thread for a while, so connections take turns at it.
    loading: Arc<tokio::sync::Mutex<()>>,
    logins: LoginCache,
    agent_certificate: Mutex<Option<Certificate>>,
    broker_certificate: Mutex<Option<Certificate>>,
    /// What the settings said when they were last read, if they have been.
    principal: Mutex<Option<Option<String>>>,
    pub(super) leaders: Mutex<BTreeMap<PartitionId, Leader>>,
    /// Only a client that may ask other brokers has this.
    pub(super) failover: Option<Mutex<Failover>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broker {
    /// The client always connects to it at `kafka.bootstrap`, whatever it advertises.
    Local,
    Id(i32),
}

/// A request that the local broker has left unanswered for longer than a caller waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overdue {
    pub dependency: Dependency,
    /// Its name in Kafka's metrics, or `None` while its connection is being opened.
    pub request: Option<String>,
    pub waited: Duration,
}

impl Client {
    /// Touches no file and no socket. Files are read at each connect, so rotated ones apply.
    pub fn new(config: &config::Kafka) -> Self {
        Self::with(config, None)
    }

    /// A client that asks other brokers about the cluster while the local one does not answer.
    pub fn with_failover(config: &config::Kafka) -> Self {
        Self::with(config, Some(Mutex::default()))
    }

    /// A client for the same broker under other settings. What is outstanding there still counts,
    /// for every later client too.
    pub fn reconfigured(&self, config: &config::Kafka) -> Self {
        registry::add_address(&self.0.local.broker, &Address::of(config));
        Self::with(config, self.0.failover.as_ref().map(|_| Mutex::default()))
    }

    fn with(config: &config::Kafka, failover: Option<Mutex<Failover>>) -> Self {
        Self(Arc::new(Shared {
            config: config.clone(),
            local: Pool::new(Address::of(config), true),
            peers: Mutex::default(),
            loading: Arc::default(),
            logins: LoginCache::default(),
            agent_certificate: Mutex::default(),
            broker_certificate: Mutex::default(),
            principal: Mutex::default(),
            leaders: Mutex::default(),
            failover,
        }))
    }

    /// Reads the properties and the files that they name, without connecting.
    pub fn check(&self) -> Result<()> {
        match self.security()?.login {
            Some(Login::Kerberos(it)) => it.check().map_err(|why| Error::Config(why.to_string())),
            _ => Ok(()),
        }
    }

    /// Says so if the agent can log in now, but not after its Kerberos ticket has ended.
    pub fn login_warning(&self) -> Option<String> {
        let error = self.0.logins.tickets.renewal_error()?;
        Some(format!("cannot renew the Kerberos ticket, so logins fail once it ends: {error}"))
    }

    /// The agent's certificate and then the local broker's, from the latest connection to it.
    pub fn certificates(&self) -> Vec<Certificate> {
        let known = [&self.0.agent_certificate, &self.0.broker_certificate];
        known.into_iter().filter_map(|each| locked(each).clone()).collect()
    }

    /// The agent's own user, if the settings show it: the SASL user name or the certificate's
    /// subject. A broker's mapping rules may turn it into another name.
    pub fn principal(&self) -> Option<String> {
        let known = locked(&self.0.principal).clone();
        known.unwrap_or_else(|| self.security().ok()?.principal)
    }

    /// The brokers of the latest metadata.
    pub fn peers(&self) -> BTreeMap<i32, Address> {
        locked(&self.0.peers).iter().map(|(&id, pool)| (id, pool.address.clone())).collect()
    }

    /// Sets addresses from an earlier run, which are used until there is metadata.
    pub fn remember_peers(&self, peers: &BTreeMap<i32, Address>) {
        if locked(&self.0.peers).is_empty() {
            self.set_peers(peers);
        }
    }

    /// Kafka has no request for a broker's own id, so this saves the client a search.
    pub fn set_local_id(&self, id: i32) {
        *locked(&self.0.local.broker.id) = Some(id);
    }

    /// This applies to every client in this process that has the same local broker.
    pub fn set_zookeeper_session(&self, session: ZooKeeperSession) {
        *locked(&self.0.local.broker.session) = session;
    }

    pub fn overdue(&self) -> Vec<Overdue> {
        let overdue = self.0.local.broker.outstanding.overdue().into_iter();
        let overdue = overdue.map(|pending| Overdue {
            dependency: pending.dependency,
            request: pending.request.map(|key| format!("{key:?}")),
            waited: pending.since.elapsed(),
        });
        overdue.collect()
    }

    /// Call it on evidence that the local broker has finished a request whose connection it closed.
    pub fn mark_ended(&self, request: &Overdue) {
        self.0.local.broker.outstanding.mark_ended(request.dependency);
    }

    pub(super) fn known_local_id(&self) -> Option<i32> {
        *locked(&self.0.local.broker.id)
    }

    /// Sends any request, in the newest version that the broker knows.
    pub(super) async fn call<R: Request>(
        &self,
        broker: Broker,
        request: &R,
    ) -> Result<R::Response> {
        self.attempt(broker, request, R::MIN_VERSION).await?
    }

    pub(super) async fn attempt<R: Request>(
        &self,
        broker: Broker,
        request: &R,
        since: MinVersion,
    ) -> Attempt<R::Response> {
        let pool = self.pool(broker)?;
        let dependency = self.dependency(&pool, request).await?;
        if dependency == Dependency::ZooKeeper {
            locked(&self.0.local.broker.session).permits(pool.is_local)?;
        }
        pool.call(request, since, dependency, self.clone().open(pool.clone())).await
    }

    /// Sends a request that waits in another row than its type's. Also returns the broker's time.
    pub(super) async fn timed_call<R: Request>(
        &self,
        broker: Broker,
        request: &R,
        dependency: Dependency,
    ) -> Result<(R::Response, Duration)> {
        let pool = self.pool(broker)?;
        let open = self.clone().open(pool.clone());
        let reply = pool.call(request, R::MIN_VERSION, dependency, open).await??;
        Ok((reply, pool.round_trip(dependency).unwrap_or_default()))
    }

    fn pool(&self, broker: Broker) -> Result<Arc<Pool>> {
        match broker {
            Broker::Id(id) if Some(id) != self.known_local_id() => {
                let pool = locked(&self.0.peers).get(&id).cloned();
                pool.ok_or(Error::failed(ResponseError::BrokerNotAvailable))
            }
            _ => Ok(self.0.local.clone()),
        }
    }

    /// The first request to a broker finds out whether it runs under ZooKeeper.
    async fn dependency(&self, pool: &Arc<Pool>, request: &impl Request) -> Result<Dependency> {
        let uses_zookeeper = || *locked(&pool.broker.uses_zookeeper);
        if uses_zookeeper().is_none() && request.dependency(true) != request.dependency(false) {
            let ping = metadata_request(Some(&[]));
            let open = self.clone().open(pool.clone());
            pool.call(&ping, MetadataRequest::MIN_VERSION, Dependency::Memory, open).await??;
        }
        Ok(request.dependency(uses_zookeeper().unwrap_or(true)))
    }

    /// Makes sure that the client has looked for `broker`'s address.
    pub(super) async fn locate(&self, broker: Broker) -> Result<()> {
        let known = |id| match self.known_local_id() {
            Some(local) => id == local || locked(&self.0.peers).contains_key(&id),
            None => false,
        };
        match broker {
            Broker::Id(id) if !known(id) => self.cluster().await.map(drop),
            _ => Ok(()),
        }
    }

    /// Closes the connections to brokers that are gone or have moved, and those that have expired.
    pub(super) fn set_peers(&self, brokers: &BTreeMap<i32, Address>) {
        let mut peers = locked(&self.0.peers);
        peers.retain(|id, pool| brokers.get(id) == Some(&pool.address));
        for pool in peers.values() {
            pool.close_stale();
        }
        for (&id, address) in brokers.iter().take(MAX_PEERS) {
            peers.entry(id).or_insert_with(|| Pool::new(address.clone(), false));
        }
    }

    async fn open(self, pool: Arc<Pool>) -> Result<Connection> {
        let client = self.clone();
        let turn = self.0.loading.clone().lock_owned().await;
        let loaded = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            client.security()
        });
        let security = loaded.await.map_err(|error| Error::Config(error.to_string()))??;
        let name = if pool.is_local { self.0.config.server_name.as_ref() } else { None };
        // Unboxed, the handshakes would make the future of every request large.
        let open = Box::pin(Connection::open(&pool.address, name, &security, &self.0.logins));
        let connection = open.await?;
        if pool.is_local {
            *locked(&self.0.broker_certificate) = connection.certificate.clone();
        }
        Ok(connection)
    }

    fn security(&self) -> Result<Security> {
        let path = self.0.config.properties_file.as_deref();
        let security = path
            .map(|path| Security::load(path, &LoginFiles::of(&self.0.config)))
            .transpose()?
            .unwrap_or_default();
        *locked(&self.0.agent_certificate) = security.certificate.clone();
        *locked(&self.0.principal) = Some(security.principal.clone());
        Ok(security)
    }
}
