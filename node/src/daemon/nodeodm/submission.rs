//! Turns a task into a job.

use bytesize::ByteSize;
use mesh_actors::unix_ms;
use mesh_drone_cli::notes::{Lines, filled_lines};
use mesh_drone_cli::{CLI, Delivery, Engine, EngineChoice, GROUPS_FILE, Params, SEED_FILE};
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::client::Request;
use mesh_protocols::job::{Computation, DeviceChoice, JobSpec, Limits, Scheduling};
use mesh_protocols::pack::PackBuilder;
use mesh_protocols::{PackId, UploadId};
use mesh_workload::{Fitted, Machine};

use super::Service;
use super::failure::Handled;
use super::labels;
use super::note::Note;
use super::uploads::Draft;
use crate::daemon::ask::ask;

/// What NodeODM turns on, unless the task skips post-processing.
const POST_PROCESSING: [&str; 3] = ["cog", "gltf", "pc-ept"];
/// With its overlap, a submodel is taken to have this many times its own photos.
const GROWTH: u64 = 2;
const MAX_GROUP_CHUNKS: usize = 8;
const TITLE_BYTES: usize = 150;

impl Service {
    pub async fn submit_draft(&self, uuid: &str, draft: &Draft) -> Handled<()> {
        if draft.files.is_empty() {
            return Err(
                "Need at least 1 file. Upload photos one by one: an archive is taken only by its zipurl."
                    .into(),
            );
        }
        let (mut pack, mut manifest) = (PackBuilder::default(), MemoryChunks::default());
        for (name, chunks) in &draft.files {
            chunks.iter().try_for_each(|&chunk| pack.adopt(&mut manifest, &name[..].into(), chunk))?;
        }
        let input = pack.finish(&mut manifest)?.id;
        let store = self.store(draft.upload).await?;
        for chunk in manifest.0.into_values() {
            store.put(chunk).await?;
        }
        let note = Note { largest_group: self.largest_group(draft).await?, ..draft.note.clone() };
        self.submit(uuid, note, input, draft.upload).await?;
        drop(self.node.request(Request::CloseUpload(draft.upload)).await);
        Ok(())
    }

    pub async fn submit(&self, uuid: &str, note: Note, input: PackId, upload: UploadId) -> Handled<()> {
        let note = Note {
            node_webhook: self.settings.webhook.clone(),
            reach: self.settings.reach.clone(),
            s3: self.settings.s3.clone(),
            ..note
        };
        let (machines, store) = (self.machines().await?, self.store(upload).await?);
        let (engine, Fitted { workload, params, needs, no_speculate }) = self.fit(&note, &machines)?;
        let is_reported = note.webhook.is_some() || note.node_webhook.is_some() || note.s3.is_some();
        let me = self.nodes().await?.first().map(|own| own.id);
        let labels = labels::of_task(uuid.into(), note.encode(), me.filter(|_| is_reported));
        let (workload, version, params) = (workload.into(), CLI.version, params.to_string());
        let spec = JobSpec {
            computation: Computation {
                workload,
                version,
                params,
                files: None,
                inputs: vec![input],
                earlier: None,
            },
            device: DeviceChoice::Cpu,
            use_cache: !note.options.is_set("rerun-from"),
            replicas: store.replicas,
            priority: 0,
            limits: Limits::default(),
            needs,
            scheduling: Scheduling::default(),
            speculates: !no_speculate,
            title: format!("{} ({uuid})", &note.name[..note.name.floor_char_boundary(TITLE_BYTES)]),
            submitted_unix_ms: unix_ms(),
            extensions: labels::queue(self.settings.width(engine, &machines), 0),
        };
        Ok(store.request(Request::Submit(spec.into(), labels, None)).await?)
    }

    async fn largest_group(&self, draft: &Draft) -> Handled<Option<u32>> {
        let (file, mut text) =
            (draft.files.iter().find(|(name, _)| name.eq_ignore_ascii_case(GROUPS_FILE)), Vec::new());
        for chunk in file.into_iter().flat_map(|(_, chunks)| chunks).take(MAX_GROUP_CHUNKS) {
            text.extend_from_slice(ask!(self.node, Request::Get(chunk.id), Chunk).bytes());
        }
        Ok(Lines::new(filled_lines(&String::from_utf8_lossy(&text))).largest_group())
    }

    fn fit(&self, note: &Note, machines: &[Machine]) -> Result<(Engine, Fitted), String> {
        let mut preferences = self.settings.preferences();
        let own_cores = note.options.count("max-concurrency").map(|cores| cores.min(u16::MAX.into()) as u16);
        preferences.cores = preferences.cores.into_iter().chain(own_cores).min();
        if note.has_seed {
            preferences.engine = EngineChoice::Odm;
        }
        let why =
            if note.has_seed { format!("{SEED_FILE} holds ODM's own files, but ") } else { String::new() };
        let engine = preferences.choose(machines).map_err(|cause| why + &cause)?;
        let delivery =
            Delivery { outputs: note.outputs.clone(), max_seed_bytes: self.settings.max_archive_bytes };
        let mut params = Params { delivery: Some(delivery), ..note.options.params(engine) };
        if engine == Engine::Odm && !note.skips_post_processing {
            params.odm_options.extend(POST_PROCESSING.map(|name| (name.into(), "true".into())));
        }
        let split = if engine == Engine::Odm { params.split } else { Some(params.colmap_split()) };
        let photos = note
            .largest_group
            .or(split)
            .map_or(note.images, |size| note.images.min(GROWTH * u64::from(size)));
        preferences.memory = Some(ByteSize(self.settings.memory_bytes(engine, photos)));
        Ok((engine, preferences.fit(engine, &params, machines).map_err(|cause| cause + ": lower split")?))
    }
}
