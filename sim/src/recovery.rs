//! What follows the chaos. First a part of the mesh is healed and must finish its jobs alone. Then every machine
//! comes back, and the mesh must repair itself and clear away what nothing needs.

use std::collections::BTreeSet;
use std::time::Duration;

use mesh_protocols::JobId;
use mesh_protocols::client::{JobPhase, JobView, NodeView, Reply, Request};
use mesh_protocols::job::{DeviceChoice, JobState};
use mesh_protocols::membership::{AdminState, MemberState};

use crate::chaos::{self, ANCHOR};
use crate::checks::{Invariant, Pending, bounds, catalog, chunks};
use crate::users::{Input, User};
use crate::world::{Cut, Fate, Machine, Weather, World};
use crate::{Sim, workload};

const LOOK_PERIOD: Duration = Duration::from_millis(700);
const REUNION_TIME: Duration = Duration::from_secs(30);
/// Each record that hangs takes two time limits, and one slot may be left for all the jobs.
const JOB_TIME: Duration = Duration::from_secs(400);
const DETECTION_TIME: Duration = Duration::from_secs(10);
const HEALING_TIME: Duration = Duration::from_secs(180);

pub(crate) async fn heal_part(sim: &Sim) {
    let core = sim.with(|world| {
        let is_whole = world.chance(0.4);
        let members = world.machines_where(|machine| machine.is_member());
        let core: BTreeSet<_> =
            members.into_iter().filter(|&index| index == ANCHOR || is_whole || world.chance(0.6)).collect();
        world.tell(format_args!("the chaos ends, and {core:?} are healed"));
        (world.weather, world.cuts) = (Weather::CALM, [(0, Cut::around(core.clone()))].into());
        core
    });
    reunite(sim, &core).await;
    await_jobs(sim, &core).await;
}

pub(crate) async fn heal_all(sim: &Sim, are_users_done: impl Fn() -> bool) {
    let members = sim.with(|world| {
        world.tell("every machine comes back");
        world.cuts.clear();
        BTreeSet::from_iter(world.machines_where(|machine| machine.is_member()))
    });
    reunite(sim, &members).await;
    expect(sim, JOB_TIME, |_| {
        are_users_done().then_some(()).ok_or((Invariant::NoSilentWait, "a user still waits".into()))
    })
    .await;
    for machine in sim.with(|world| world.machines_where(|machine| machine.fate == Fate::Lost)) {
        sim.with(|world| chaos::turn_up(world, machine));
    }
    await_jobs(sim, &members).await;
    let mut rested = BTreeSet::new();
    expect(sim, HEALING_TIME, |world| {
        tend(world, &members)?;
        give_up_hopeless(world)?;
        catalog::are_listed(world)?;
        are_cancelled(world)?;
        chunks::are_replicated(world)?;
        bounds::have_rested(world, &mut rested)
    })
    .await;
}

/// Removes every name, after which retention and collection must leave nothing.
pub(crate) async fn clear_out(sim: &Sim) {
    sim.world().tell("every name is removed");
    let user = User::at(sim, ANCHOR);
    while let Some(view) = sim.with(|world| catalog::listing(world, ANCHOR).pop()) {
        drop(user.remove(&view.name.unwrap_or_default()).await);
    }
    expect(sim, HEALING_TIME, |world| {
        hand_out_ticket(world, &world.machines_where(|machine| machine.is_member()).into_iter().collect());
        bounds::are_bare(world)
    })
    .await;
}

/// For a mesh that is whole and bare.
pub(crate) async fn free_beside_open_work(sim: &Sim) {
    let user = User::at(sim, ANCHOR);
    let [removed, waiting] = [(); 2].map(|()| sim.with(|world| Input::noise(world, 20, 8)));
    let mut spec = workload::spec(waiting.pack.id, Duration::ZERO);
    spec.needs.labels.insert("room".into(), "mistyped".into());
    // So that every manifest can be read, with any one member dead.
    spec.replicas = 3;
    let opened = user.request(Request::OpenUpload).await;
    let (Ok(Reply::Opened(upload)), Ok(_), Ok(())) =
        (opened, user.submit(&waiting, spec).await, user.put(&removed, "removed", 2).await)
    else {
        return;
    };
    sim.sleep(LOOK_PERIOD).await;
    let pace = sim.world().pace;
    let dead = sim.with(|world| {
        let others = world.machines_where(|machine| machine.is_member()).split_off(ANCHOR + 1);
        world.pick(others).filter(|_| world.chance(0.5)).inspect(|&machine| world.crash(machine))
    });
    if user.remove("removed").await.is_err() {
        return;
    }
    let limit = 3 * pace.grace + dead.map_or(Duration::ZERO, |_| pace.absence + DETECTION_TIME);
    expect(sim, limit, |world| {
        world.ask(ANCHOR, Request::Within(upload, Box::new(Request::Nodes)));
        let has_some = |machine: &Machine| {
            machine.is_up()
                && machine.is_member()
                && removed.chunks.0.keys().any(|&id| machine.disk.has_sound_replica(id))
        };
        let holder = world.machines.iter().position(has_some);
        holder.map_or(Ok(()), |index| {
            Err((Invariant::SpaceComesBack, format!("m{index} still has removed data")))
        })
    })
    .await;
}

pub(crate) async fn expect(sim: &Sim, limit: Duration, probe: impl FnMut(&mut World) -> Pending) {
    let limit = limit + Duration::from_millis(200) * sim.world().machines.len() as u32;
    if let Err((invariant, what)) = sim.within(limit, LOOK_PERIOD, probe).await {
        sim.with(tell_waits);
        sim.world().violate(invariant, format!("after {limit:?}, {what}"));
        std::future::pending::<()>().await;
    }
}

fn tell_waits(world: &mut World) {
    for machine in 0..world.machines.len() {
        if let Some(cause) = repair_wait(world, machine) {
            world.tell(format_args!("m{machine} says: {cause}"));
        }
    }
}

fn repair_wait(world: &mut World, machine: usize) -> Option<String> {
    nodes(world, machine).into_iter().next()?.profile?.repair_waits_for
}

fn nodes(world: &mut World, machine: usize) -> Vec<NodeView> {
    if let Some(Reply::Nodes(views)) = world.ask(machine, Request::Nodes) { views } else { Vec::new() }
}

fn jobs(world: &mut World, machine: usize) -> Vec<JobView> {
    if let Some(Reply::Jobs(views)) = world.ask(machine, Request::Jobs(Default::default())) {
        views
    } else {
        Vec::new()
    }
}

fn living(world: &World, core: &BTreeSet<usize>) -> Vec<usize> {
    core.iter().copied().filter(|&index| world.machines[index].is_member()).collect()
}

async fn reunite(sim: &Sim, core: &BTreeSet<usize>) {
    sim.with(|world| {
        for machine in living(world, core) {
            world.machines[machine].slowness = 1;
            chaos::clear_disk(world, machine);
            world.thaw(machine);
            if world.machines[machine].shape.storage_bytes == chaos::SMALL_QUOTA {
                world.stop(machine);
                world.machines[machine].shape.storage_bytes = 1 << 30;
            }
            world.start(machine);
        }
    });
    expect(sim, REUNION_TIME, |world| {
        drop(tend(world, core));
        for machine in living(world, core) {
            let views = nodes(world, machine);
            for view in views.iter().filter(|view| view.state != MemberState::Left) {
                let is_in_core =
                    living(world, core).iter().any(|&other| world.machines[other].id == view.member.id);
                if is_in_core != matches!(view.state, MemberState::Alive | MemberState::Draining) {
                    return Err((
                        Invariant::Heals,
                        format!("m{machine} takes {} for {:?}", view.member.name, view.state),
                    ));
                }
            }
            if let Some(other) = living(world, core)
                .into_iter()
                .find(|&other| views.iter().all(|view| view.member.id != world.machines[other].id))
            {
                return Err((Invariant::Heals, format!("m{machine} does not know m{other}")));
            }
        }
        Ok(())
    })
    .await;
}

/// A new secret takes effect seconds after `rekey`, which may have missed a member.
fn hand_out_ticket(world: &mut World, core: &BTreeSet<usize>) {
    let secret = living(world, core).iter().map(|&index| world.machines[index].secret).max();
    for index in living(world, core) {
        if let Some(secret) = secret.filter(|&secret| secret != world.machines[index].secret) {
            world.stop(index);
            world.machines[index].secret = secret;
            world.start(index);
        }
        if !world.machines[index].has_joined {
            world.introduce(index, ANCHOR);
        }
    }
}

/// What the operator has to do: hand out the newest ticket, resume drained nodes, and remove those that are gone.
fn tend(world: &mut World, core: &BTreeSet<usize>) -> Pending {
    let mut pending = Ok(());
    hand_out_ticket(world, core);
    for view in nodes(world, ANCHOR) {
        let index = world
            .machines
            .iter()
            .position(|machine| machine.id == view.member.id)
            .expect("only machines are members");
        let admin_state = match (world.machines[index].fate, view.admin_state) {
            (Fate::Lost | Fate::Left, AdminState::Left)
            | (Fate::Stays | Fate::Dismissed, AdminState::Working) => continue,
            (Fate::Lost | Fate::Left, _) => AdminState::Left,
            (_, AdminState::Draining) => AdminState::Working,
            (_, AdminState::Leaving) if has_only_lost_chunks(world, index) => AdminState::Left,
            // Leaving may need a member that is still away.
            _ if world.cuts.is_empty() => AdminState::Leaving,
            _ => continue,
        };
        pending = Err((Invariant::Heals, format!("m{index} is still {:?}", view.admin_state)));
        if admin_state != AdminState::Leaving {
            world.ask(ANCHOR, Request::SetAdminState(view.member.id, admin_state));
        }
    }
    pending
}

/// A node does not leave while it has the last copy of a chunk, even one that it cannot read.
fn has_only_lost_chunks(world: &World, index: usize) -> bool {
    let mut replicas = world.machines[index].disk.replicas().peekable();
    replicas.peek().is_some()
        && replicas.all(|chunk| chunks::sound_copies(world, chunk) == 0)
        && catalog::is_dispensable(world, index)
}

/// Whether the healed machines have all that the job needs. A GPU may have been set aside.
fn can_finish(world: &mut World, core: &[usize], job: &JobView) -> bool {
    let Some(input) = world.facts.jobs.inputs.get(&job.spec.computation.inputs[0]).cloned() else {
        return false;
    };
    let has_data = input
        .chunks
        .0
        .keys()
        .all(|&chunk| core.iter().any(|&index| world.machines[index].disk.has_sound_replica(chunk)));
    let has_gpu = |view: NodeView| {
        view.state == MemberState::Alive
            && view
                .profile
                .iter()
                .flat_map(|profile| &profile.abilities)
                .any(|ability| ability.device != mesh_protocols::worker::Device::Cpu)
    };
    // An open job may have lost its client, and its lease lapses only while most members are up.
    let members =
        Vec::from_iter(nodes(world, ANCHOR).into_iter().filter(|view| view.state != MemberState::Left));
    let has_majority =
        2 * members.iter().filter(|view| view.state == MemberState::Dead).count() < members.len();
    has_data
        && (job.spec.open().is_none() || has_majority)
        && (job.spec.device != DeviceChoice::Gpu || nodes(world, ANCHOR).into_iter().any(has_gpu))
}

async fn await_jobs(sim: &Sim, core: &BTreeSet<usize>) {
    expect(sim, JOB_TIME, |world| {
        drop(tend(world, core));
        let core = living(world, core);
        for &machine in &core {
            for job in jobs(world, machine).into_iter().filter(|job| matches!(job.phase, JobPhase::Active(_)))
            {
                if can_finish(world, &core, &job) {
                    return Err((
                        Invariant::JobsFinish,
                        format!("job {:?} has not ended on m{machine}", job.id),
                    ));
                }
            }
        }
        Ok(())
    })
    .await;
}

/// Cancels the jobs that wait for what is gone.
fn give_up_hopeless(world: &mut World) -> Pending {
    let members = world.machines_where(|machine| machine.is_member());
    let mut pending = Ok(());
    for job in jobs(world, ANCHOR).into_iter().filter(|job| matches!(job.phase, JobPhase::Active(_))) {
        pending = Err((Invariant::JobsFinish, format!("job {:?} has not ended", job.id)));
        if !can_finish(world, &members, &job) {
            world.ask(ANCHOR, Request::Cancel(job.id));
        }
    }
    pending
}

fn are_cancelled(world: &mut World) -> Pending {
    let cancelled: Vec<JobId> = world
        .facts
        .jobs
        .taken
        .iter()
        .filter(|(_, job)| job.cancelled_on.is_some())
        .map(|(&id, _)| id)
        .collect();
    for machine in world.machines_where(|machine| machine.serves_clients()) {
        let is_revived =
            |job: &JobView| cancelled.contains(&job.id) && job.phase.state() != JobState::Cancelled;
        if let Some(job) = jobs(world, machine).into_iter().find(is_revived) {
            return Err((
                Invariant::CancelledStays,
                format!("m{machine} calls the cancelled job {:?} {:?}", job.id, job.phase.state()),
            ));
        }
    }
    Ok(())
}
