//! One attachment of a producer to a broker.
//!
//! Each attachment has its own producer id, so a late receipt or error of an earlier one is never attributed to it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::mpsc;

use crate::{
    Client, Error, ErrorKind, Result,
    client::create_reply_error,
    connection::{Connection, Receipt, generate_id},
    wire::{
        commands::{self, Command, Handle, ProducerSuccess, SendEntry},
        encode,
    },
};

/// The producer is closed when this is dropped.
pub(crate) struct ProducerLink {
    id: u64,
    pub(crate) connection: Arc<Connection>,
    receipts: mpsc::UnboundedReceiver<Result<Receipt>>,
    /// An error that the next call of [`receive`](Self::receive) returns.
    pub(crate) failure: Option<Error>,
}

impl ProducerLink {
    /// Attaches a producer in one attempt.
    pub(crate) async fn open(
        client: &Client,
        request: &commands::Producer,
        timeout: Duration,
    ) -> Result<(Self, ProducerSuccess)> {
        let connection = client.connect_to_owner(&request.topic, None, timeout).await?;
        let id = generate_id();
        let link = Self { id, receipts: connection.add_producer(id)?, connection, failure: None };
        let command =
            |request_id| Command::Producer(commands::Producer { request_id, producer_id: id, ..request.clone() });
        match link.connection.request(timeout, command).await? {
            Command::ProducerSuccess(reply) => Ok((link, reply)),
            _ => Err(create_reply_error()),
        }
    }

    pub(crate) fn send(&self, command: &SendEntry, head: Bytes, payload: Bytes) {
        let command = Command::SendEntry(SendEntry { producer_id: self.id, ..command.clone() });
        self.connection.send_frame([encode(&command, head.len() + payload.len()).into(), head, payload]);
    }

    pub(crate) async fn receive(&mut self) -> Result<Receipt> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        self.receipts.recv().await.unwrap_or_else(|| Err(Error::new(ErrorKind::Unavailable, "the producer was closed")))
    }

    /// The broker replies once the producer's writes have completed, or at once if it has closed the producer itself.
    ///
    /// A failure is ignored, since the broker reserves the producer's name for as long as the producer is open.
    pub(crate) async fn close(&self, timeout: Duration) {
        self.connection.remove(self.id);
        let command = |request_id| Command::CloseProducer(Handle { id: self.id, request_id });
        let _ = self.connection.request(timeout, command).await;
    }
}

impl Drop for ProducerLink {
    fn drop(&mut self) {
        if self.connection.remove(self.id) {
            self.connection.send(&Command::CloseProducer(Handle { id: self.id, request_id: generate_id() }));
        }
    }
}
