//! A checkpoint store whose save is the commit of a Kafka transaction, with the rows that were written since the last.
//!
//! The target cluster has the authoritative state. The job's own store has its id, and a copy that is saved after each commit.

use std::{sync::Arc, time::Duration};

use arrow_array::RecordBatch;
use colstream_engine::{Instance, TopicWriter, bail};
use colstream_kafka::{self as client, ClientConfig, Consumer, OpenTransactions};
use colstream_schema::RowTypes;
use parking_lot::Mutex;

use super::{
    convert_error,
    open::{ProducerConfig, take_producer_config},
    producer::KafkaProducer,
    stored_state::StateLocation,
};
use crate::{CheckpointState, CheckpointStore, Result, Stop, net::to_cancellation, setup::Setup, sink::WriterConfig};

/// The commit token of a copy that may lack the last transaction, because its writer has not been closed. A stream saves
/// its state when it is opened, so the copy has this token before any row is committed.
const OPEN_TOKEN: &str = "kafka-transaction";
const ABORT_TIMEOUT: Duration = Duration::from_secs(3);

/// Clones share the transaction.
#[derive(Clone)]
pub(crate) struct TransactionalStore(Arc<Mutex<Session>>);

struct Session {
    local: Box<dyn CheckpointStore>,
    instance: Instance,
    topic: String,
    writer_config: WriterConfig,
    /// It is taken once the job's id, which names the producer, is known.
    producer_config: Option<ProducerConfig>,
    connection: Option<Connection>,
    accepts_stale_copy: bool,
    has_uncommitted_rows: bool,
    /// The last committed state, unless the outcome of a later commit is unknown.
    committed: Option<CheckpointState>,
}

struct Connection {
    writer: TopicWriter,
    client: Arc<Mutex<client::Producer>>,
    location: StateLocation,
}

impl TransactionalStore {
    /// Validates `setup`. With `accepts_stale_copy`, it resumes from `local` even if that may repeat a transaction.
    pub(crate) fn new(
        mut setup: Setup,
        local: Box<dyn CheckpointStore>,
        instance: Instance,
        accepts_stale_copy: bool,
    ) -> Result<Self> {
        let (_, servers) = setup.take_url()?;
        let writer_config = WriterConfig::from_setup(&mut setup)?;
        let Some(topic) = writer_config.topic.clone() else {
            bail!(InvalidOption, "a transactional write stores its positions with its topic; set `topic`")
        };
        let producer_config = take_producer_config(ClientConfig::new(servers).with_transactional_id(""), setup)?;
        Ok(Self(Arc::new(Mutex::new(Session {
            local,
            instance,
            topic,
            writer_config,
            producer_config: Some(producer_config),
            connection: None,
            accepts_stale_copy,
            has_uncommitted_rows: false,
            committed: None,
        }))))
    }

    /// Adds `rows` to the open transaction.
    pub(crate) fn write(&self, rows: &RecordBatch) -> Result<()> {
        let mut session = self.0.lock();
        session.has_uncommitted_rows = true;
        session.get_connection()?.writer.write(rows)
    }

    pub(crate) fn get_row_types(&self) -> Result<RowTypes> {
        self.0.lock().get_connection()?.writer.get_row_types()
    }

    /// Aborts the open transaction, and makes every later call fail.
    pub(crate) fn close(&self) {
        self.0.lock().close();
    }
}

impl Session {
    fn get_connection(&mut self) -> Result<&mut Connection> {
        match &mut self.connection {
            Some(connection) => Ok(connection),
            None => {
                bail!(Checkpoint, "the transaction is aborted; open the stream again to resume from its last commit")
            }
        }
    }

    /// Fences the other instances of the job `id`, and returns the state that the last of them committed.
    fn connect(&mut self, id: &str) -> Result<Option<CheckpointState>> {
        let Some(mut config) = self.producer_config.take() else {
            bail!(Internal, "`load` was called again on a transactional sink that is already connected")
        };
        let location = StateLocation { name: format!("colstream-{id}"), topic: self.topic.clone() };
        if let Some(transaction) = &mut config.client.produce.transaction {
            transaction.id.clone_from(&location.name);
        }
        let stop = self.writer_config.stop.clone();
        let cancellation = to_cancellation(&stop);
        let consumer = Consumer::new(&config.client).map_err(convert_error)?;
        let fetch_state = |open_transactions| {
            let state = location.fetch_state(&consumer, open_transactions, &cancellation)?;
            if let Some(state) = &state {
                self.instance.check_not_fenced(state)?;
            }
            Ok::<_, crate::Error>(state)
        };
        if self.instance.has_saved() {
            fetch_state(OpenTransactions::Ignore)?;
        }
        let producer = KafkaProducer::connect(config, stop)?;
        let client = producer.client.clone();
        // Offsets can be committed only for a topic that exists.
        client.lock().open_topic(&location.topic, &cancellation).map_err(convert_error)?;
        let state = fetch_state(OpenTransactions::Wait)?;
        self.connection =
            Some(Connection { writer: self.writer_config.clone().create_writer(Box::new(producer)), client, location });
        Ok(state)
    }

    fn commit(&mut self, state: &CheckpointState) -> Result<()> {
        if self.producer_config.is_some() {
            self.local.save(state)?;
            self.connect(state.id())?;
        }
        let cancellation = to_cancellation(&self.writer_config.stop);
        let signed = self.instance.sign_state(state);
        self.get_connection()?.writer.flush()?;
        self.committed = None;
        let Connection { client, location, .. } = self.get_connection()?;
        location.add_state(&mut client.lock(), &signed, &cancellation)?;
        client.lock().commit_transaction(&cancellation).map_err(convert_error)?;
        self.has_uncommitted_rows = false;
        self.instance.record_save();
        self.local.save(&self.committed.insert(state.clone()).with_commit_token(Some(OPEN_TOKEN)))
    }

    fn close(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        connection.writer.discard_unflushed();
        // Otherwise it would block readers until its timeout, or until the job starts again.
        let cancellation = to_cancellation(&Stop::default().with_timeout(ABORT_TIMEOUT));
        if let Err(error) = connection.client.lock().abort_transaction(&cancellation) {
            tracing::debug!("the open transaction was not aborted: {error}");
        } else if let Some(state) = self.committed.take()
            && let Err(error) = self.local.save(&state.with_commit_token(None))
        {
            tracing::warn!("{error}");
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}

impl CheckpointStore for TransactionalStore {
    fn load(&self) -> Result<Option<CheckpointState>> {
        let mut session = self.0.lock();
        let Some(copy) = session.local.load()? else { return Ok(None) };
        if let Some(state) = session.connect(copy.id())? {
            return Ok(Some(state));
        }
        if copy.commit_token() == Some(OPEN_TOKEN) {
            let message = format!(
                "the target cluster has no positions in the group `colstream-{}`, which it deletes after `offsets.retention.minutes`, \
                 and the last run did not end cleanly, so checkpoint {} may lack its last transaction",
                copy.id(),
                session.local.location()
            );
            if !session.accepts_stale_copy {
                bail!(
                    Checkpoint,
                    "{message}; check the target's URL and topic, or set `failOnDataLoss=false` for one run to accept repeated rows"
                );
            }
            tracing::warn!("{message}");
        }
        Ok(Some(copy.with_commit_token(None)))
    }

    fn save(&self, state: &CheckpointState) -> Result<()> {
        self.0.lock().commit(state)
    }

    fn save_metadata(&self, state: &CheckpointState) -> Result<()> {
        let mut session = self.0.lock();
        if session.has_uncommitted_rows { Ok(()) } else { session.commit(state) }
    }

    fn allows_takeover(&self) -> bool {
        true
    }

    fn commits_writes(&self) -> bool {
        true
    }

    fn location(&self) -> String {
        self.0.lock().local.location()
    }
}
