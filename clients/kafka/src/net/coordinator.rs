//! Sends requests to the coordinator of a group or of a transactional id.

use kafka_protocol::messages::FindCoordinatorRequest;
use parking_lot::Mutex;

use super::{Cluster, api::Api};
use crate::{Result, error::check_code, topic::to_wire_string};

/// The last version that has one key.
const MAX_FIND_COORDINATOR_VERSION: i16 = 3;

pub(crate) struct Coordinator {
    request: FindCoordinatorRequest,
    node_id: Mutex<Option<i32>>,
}

impl Coordinator {
    pub(crate) fn for_group(group: &str) -> Self {
        Self::new(group, 0)
    }

    pub(crate) fn for_transaction(transactional_id: &str) -> Self {
        Self::new(transactional_id, 1)
    }

    fn new(key: &str, key_type: i8) -> Self {
        let request = FindCoordinatorRequest::default().with_key(to_wire_string(key)).with_key_type(key_type);
        Self { request, node_id: Mutex::default() }
    }

    /// Retries a request until `parse` accepts its response. After a failure, the coordinator is looked up again.
    pub(crate) async fn call<R: Api, T>(
        &self,
        cluster: &Cluster,
        operation: &str,
        max_version: i16,
        build: impl Fn(i16) -> R,
        parse: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        let attempt = || async {
            let node_id = self.find_node(cluster).await?;
            let value = parse(cluster.send_to(node_id, max_version, &build).await?.body)?;
            *self.node_id.lock() = Some(node_id);
            Ok(value)
        };
        cluster.retry(operation, attempt).await
    }

    /// Takes the cached id, which only a successful request restores.
    pub(crate) async fn find_node(&self, cluster: &Cluster) -> Result<i32> {
        let cached_id = self.node_id.lock().take();
        if let Some(node_id) = cached_id {
            return Ok(node_id);
        }
        let response = cluster.send_to_any(MAX_FIND_COORDINATOR_VERSION, &self.request).await?.body;
        check_code(response.error_code)?;
        cluster.metadata.lock().add_broker(response.node_id.0, &response.host, response.port);
        Ok(response.node_id.0)
    }
}
