//! `/metrics`. Amounts are this node's own, so they add up over the mesh; counts of members and jobs do not.

use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use mesh_actors::Counters;
use mesh_protocols::client::Request;
use mesh_protocols::job::JobState;
use mesh_protocols::membership::MemberState::{Alive, Dead, Draining, Suspect};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::failure::invalid;
use super::{Handled, Shared};
use crate::api::{NodeInfo, word};
use crate::daemon::ask::ask;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Gives this node's figures, for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String, content_type = "application/openmetrics-text")))]
pub async fn metrics(State(api): Shared) -> Handled<impl IntoResponse> {
    let nodes = Vec::from_iter(
        ask!(api.node, Request::Nodes, Nodes).into_iter().map(|view| NodeInfo::new(view, false)),
    );
    let jobs = ask!(api.node, Request::JobCounts, JobCounts).into_iter().map(|(state, count)| {
        (if state == JobState::Waiting { "unfinished".into() } else { word(state) }, count as i64)
    });
    let mut registry = Registry::with_prefix("meshd");
    let members =
        by_state([Alive, Suspect, Dead, Draining].map(word), nodes.iter().map(|node| (word(node.state), 1)));
    registry.register("members", "The members that this node knows", members);
    let jobs = by_state(["unfinished", "done", "failed", "cancelled"].map(String::from), jobs);
    registry.register("jobs", "The jobs that the mesh keeps", jobs);
    add_gauges(&mut registry, &nodes);
    add_counters(&mut registry, &api.node.counters);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(invalid)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}

fn by_state(
    usual: [String; 4],
    states: impl Iterator<Item = (String, i64)>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (state, count) in usual.into_iter().map(|state| (state, 0)).chain(states) {
        family.get_or_create(&[("state", state)]).inc_by(count);
    }
    family
}

fn add_gauges(registry: &mut Registry, nodes: &[NodeInfo]) {
    let own = &nodes[0];
    let about = [("id", own.id.to_string()), ("version", env!("CARGO_PKG_VERSION").into())];
    registry.register("node", "This node", Info::new(about));
    let gauges = [
        (
            "rented_members",
            "The members whose machines the mesh has started",
            nodes.iter().filter(|node| node.rented).count() as u64,
        ),
        ("slots", "How many tasks it runs at once", own.slots.into()),
        ("gpus", "Its GPUs", own.gpu_count.into()),
        ("tasks_busy", "Tasks that it runs, or is about to", own.busy.into()),
        ("tasks_queued", "Tasks that wait on it", own.queued),
        ("storage_bytes", "Its quota for replicas", own.storage_bytes),
        ("stored_bytes", "Its replicas", own.stored_bytes),
        ("free_storage_bytes", "Its room for more replicas", own.free_storage_bytes.unwrap_or(0)),
        ("free_memory_bytes", "The memory that its tasks could have now", own.free_memory_bytes.unwrap_or(0)),
        (
            "upkeep_waiting",
            "1 while something holds up its repairs or its collection",
            own.upkeep_waiting_for.is_some().into(),
        ),
        ("data_lost", "1 while it knows of a chunk with no sound copy", own.damaged_pack.is_some().into()),
        ("growth_failing", "1 while it fails to list, start or stop machines", own.growth_failing.into()),
    ];
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
    }
}

fn add_counters(registry: &mut Registry, counters: &Counters) {
    let listed: [(_, _, &AtomicU64); _] = [
        ("tasks_done", "Tasks that its workers have finished", &counters.tasks_done),
        ("tasks_failed", "Tasks that its workers have given up", &counters.tasks_failed),
        ("worker_deaths", "Tasks whose worker died or was killed", &counters.worker_deaths),
        ("messages_sent", "Messages to other nodes", &counters.messages_sent),
        ("messages_received", "Messages from other nodes", &counters.messages_received),
        ("chunk_read_bytes", "Chunks read from its disk", &counters.bytes_read),
        ("chunk_written_bytes", "Chunks written to its disk", &counters.bytes_written),
    ];
    for (name, help, counter) in listed {
        registry.register(name, help, ConstCounter::new(counter.load(Ordering::Relaxed)));
    }
}
