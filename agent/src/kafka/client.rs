//! Which connection a request takes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use kafka_protocol::ResponseError;
use rustls::pki_types::ServerName;

use super::{
    Address, Error, PartitionId, Result,
    connection::Connection,
    pool::{Attempt, Pool},
    records::Leader,
    requests::{Request, Since},
    roaming::Detour,
    sasl::Tokens,
    settings::Security,
};
use crate::{config, locked, series::Timestamp};

const LOCAL_CONNECTIONS: usize = 4;
const PEER_CONNECTIONS: usize = 2;
const MAX_PEERS: usize = 1000;

/// Clones share their connections.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    config: config::Kafka,
    local: Pool,
    local_id: Mutex<Option<i32>>,
    /// The brokers of the latest metadata.
    peers: Mutex<BTreeMap<i32, Arc<Pool>>>,
    /// Opening a key store takes a thread for a while, so connections take turns at it.
    loading: Arc<tokio::sync::Mutex<()>>,
    tokens: Tokens,
    certificates: Mutex<Certificates>,
    /// What the settings said when they were last read, if they have been.
    principal: Mutex<Option<Option<String>>>,
    leaders: Mutex<BTreeMap<PartitionId, Leader>>,
    /// Only a roaming client has one.
    detour: Option<Mutex<Detour>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broker {
    /// Always dialled at `kafka.bootstrap`, whatever it advertises.
    Local,
    Id(i32),
}

/// When the certificates of the latest connection to the local broker expire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Certificates {
    pub agent: Option<Timestamp>,
    pub broker: Option<Timestamp>,
}

impl Client {
    /// Touches no file and no socket. Files are read at each connect, so rotated ones apply.
    pub fn new(config: &config::Kafka) -> Self {
        Self::with(config, None)
    }

    /// A client that asks other brokers about the cluster while the local one does not answer.
    pub fn roaming(config: &config::Kafka) -> Self {
        Self::with(config, Some(Mutex::default()))
    }

    fn with(config: &config::Kafka, detour: Option<Mutex<Detour>>) -> Self {
        let (host, port) = config.bootstrap.clone();
        Self(Arc::new(Shared {
            config: config.clone(),
            local: Pool::new(Address { host, port }, LOCAL_CONNECTIONS),
            local_id: Mutex::default(),
            peers: Mutex::default(),
            loading: Arc::default(),
            tokens: Tokens::default(),
            certificates: Mutex::default(),
            principal: Mutex::default(),
            leaders: Mutex::default(),
            detour,
        }))
    }

    /// Reads the properties and the files that they name, and dials nothing.
    pub fn check(&self) -> Result<()> {
        self.security().map(drop)
    }

    pub fn certificates(&self) -> Certificates {
        *locked(&self.0.certificates)
    }

    /// The agent's own user as quotas name it, where the settings tell: the SASL user name or the
    /// certificate's subject. A broker's mapping rules may make another name of it.
    pub fn principal(&self) -> Option<String> {
        let known = locked(&self.0.principal).clone();
        known.unwrap_or_else(|| self.security().ok()?.principal)
    }

    /// The brokers of the latest metadata.
    pub fn peers(&self) -> BTreeMap<i32, Address> {
        locked(&self.0.peers).iter().map(|(&id, pool)| (id, pool.address.clone())).collect()
    }

    /// Addresses from an earlier run, which serve until there is metadata.
    pub fn remember_peers(&self, peers: &BTreeMap<i32, Address>) {
        if locked(&self.0.peers).is_empty() {
            self.set_peers(peers);
        }
    }

    /// Kafka has no request for a broker's own id. Whoever knows it spares the client the search.
    pub fn set_local_id(&self, id: i32) {
        *locked(&self.0.local_id) = Some(id);
    }

    pub(super) fn known_local_id(&self) -> Option<i32> {
        *locked(&self.0.local_id)
    }

    pub(super) fn bootstrap(&self) -> &Address {
        &self.0.local.address
    }

    pub(super) fn leaders(&self) -> &Mutex<BTreeMap<PartitionId, Leader>> {
        &self.0.leaders
    }

    pub(super) fn detour(&self) -> Option<&Mutex<Detour>> {
        self.0.detour.as_ref()
    }

    /// Sends any request, in the newest version that the broker knows.
    pub(super) async fn call<R: Request>(
        &self,
        broker: Broker,
        request: &R,
    ) -> Result<R::Response> {
        self.call_since(broker, request, R::SINCE).await
    }

    /// For a request that uses more than its oldest version has.
    pub(super) async fn call_since<R: Request>(
        &self,
        broker: Broker,
        request: &R,
        since: Since,
    ) -> Result<R::Response> {
        self.attempt(broker, request, since).await?
    }

    pub(super) async fn attempt<R: Request>(
        &self,
        broker: Broker,
        request: &R,
        since: Since,
    ) -> Attempt<R::Response> {
        match broker {
            Broker::Id(id) if Some(id) != self.known_local_id() => {
                let pool = locked(&self.0.peers).get(&id).cloned();
                let pool = pool.ok_or(Error::failed(ResponseError::BrokerNotAvailable))?;
                pool.call(request, since, self.open(&pool.address, None)).await
            }
            _ => self.0.local.call(request, since, self.open_local()).await,
        }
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

    /// Closes the connections to brokers that are gone or have moved, and those that have lapsed.
    pub(super) fn set_peers(&self, brokers: &BTreeMap<i32, Address>) {
        let mut peers = locked(&self.0.peers);
        peers.retain(|id, pool| brokers.get(id) == Some(&pool.address));
        peers.values().for_each(|pool| pool.close_stale());
        for (&id, address) in brokers.iter().take(MAX_PEERS) {
            peers.entry(id).or_insert_with(|| Pool::new(address.clone(), PEER_CONNECTIONS).into());
        }
    }

    async fn open_local(&self) -> Result<Connection> {
        let connection = self.open(self.bootstrap(), self.0.config.server_name.as_ref()).await?;
        locked(&self.0.certificates).broker = connection.certificate_expires;
        Ok(connection)
    }

    async fn open(
        &self,
        address: &Address,
        name: Option<&ServerName<'static>>,
    ) -> Result<Connection> {
        let (client, turn) = (self.clone(), self.0.loading.clone().lock_owned().await);
        let loaded = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            client.security()
        });
        let security = loaded.await.map_err(|error| Error::Config(error.to_string()))??;
        Connection::open(address, name, &security, &self.0.tokens).await
    }

    fn security(&self) -> Result<Security> {
        let path = self.0.config.properties_file.as_deref();
        let security = path.map(Security::load).transpose()?.unwrap_or_default();
        locked(&self.0.certificates).agent = security.certificate_expires;
        *locked(&self.0.principal) = Some(security.principal.clone());
        Ok(security)
    }
}
