//! Each deliberate fault must be caught, and by the checker that is meant for it.

use mesh_protocols::testing::Sabotage;
use mesh_sim::Options;
use mesh_sim::checks::Invariant;

const MAX_SEEDS: u64 = 3000;

fn catcher(fault: Sabotage) -> Invariant {
    use Sabotage::*;
    match fault {
        AcknowledgeChunkBeforeSync | AcknowledgeItemBeforeSync | AcknowledgeOneCopyShort => {
            Invariant::AcknowledgedIsKept
        }
        SkipDiskHash => Invariant::Heals,
        SkipPeerHash => Invariant::SoundBytes,
        ForgetLeaseExpiry => Invariant::JobsFinish,
        DropLastOutput => Invariant::EveryRecord,
        CondemnAtFirstStrike => Invariant::SameBytes,
        CollectDuringUploads | CollectUnheard | DropSurplusUnasked => Invariant::PinnedStays,
        WaitForEveryJob => Invariant::SpaceComesBack,
        NeverRepair => Invariant::Heals,
        EraseTombstoneUnheard => Invariant::RemovedStays,
        IgnoreCancellation => Invariant::CancelledStays,
        HearDepartedNode => Invariant::Closed,
        WaitSilently => Invariant::NoSilentWait,
        KeepEndedLedger => Invariant::Bounded,
        SpeakNewestVersion => Invariant::Versions,
    }
}

#[test]
fn every_deliberate_fault_is_caught() {
    let is_caught = |fault: Sabotage| {
        let seed = (0..MAX_SEEDS).find(|&seed| {
            let options = Options {
                prepare: Some(Box::new(move |node| {
                    node.services.iter_mut().for_each(|service| service.sabotage(fault))
                })),
                ..Options::default()
            };
            mesh_sim::run(seed, options).violations.iter().any(|found| found.invariant == catcher(fault))
        });
        println!("{fault:?} breaks {:?} at seed {seed:?}", catcher(fault));
        seed.is_some()
    };
    let missed: Vec<_> = Sabotage::ALL.iter().filter(|&&fault| !is_caught(fault)).collect();
    assert!(missed.is_empty(), "{missed:?}");
}
