//! What a node offers the simulator beyond its events and effects.

macro_rules! listed {
    ($(#[$doc:meta])* $name:ident { $($variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

listed! {
    /// A branch that few histories take. Counting them shows that the tests get there.
    Rare {
        CacheHit,
        CachedOutputLost,
        ChunkCollected,
        ChunkCopied,
        ChunkEvacuated,
        CollectedWithoutMember,
        CollectionHeldBack,
        DepartedNodeRefused,
        DiskFull,
        DraftLost,
        DraftRetried,
        ErasedOffered,
        FetchReferred,
        ForgeryRefused,
        GpuRetired,
        JobExpired,
        JobParked,
        JobQueued,
        JobSalvaged,
        JobStopped,
        JobWaitsForData,
        JobWaitsForSpace,
        LeaderTakenOver,
        LeaseLapsed,
        LinkFoundSlow,
        MemoryShared,
        NodeBarred,
        OutputRecomputed,
        OutputWaits,
        OverMemoryLimit,
        OverTimeLimit,
        PackDamaged,
        PauseSkipped,
        RecordCondemned,
        RotFound,
        RotMended,
        SlotExceeded,
        StragglerDuplicated,
        SurplusDropped,
        TaskHandedBack,
        TaskMovedToGpu,
        TaskReissued,
        TaskRescued,
        TaskTakenBack,
        TombstoneErased,
        UploadLapsed,
    }
}

listed! {
    /// A deliberate fault. Only the feature `sabotage` can switch one on.
    Sabotage {
        AcknowledgeChunkBeforeSync,
        AcknowledgeItemBeforeSync,
        AcknowledgeOneCopyShort,
        SkipDiskHash,
        SkipPeerHash,
        ForgetLeaseExpiry,
        DropLastOutput,
        CondemnAtFirstStrike,
        CollectDuringUploads,
        CollectUnheard,
        WaitForEveryJob,
        DropSurplusUnasked,
        NeverRepair,
        EraseTombstoneUnheard,
        IgnoreCancellation,
        HearDepartedNode,
        WaitSilently,
        KeepEndedLedger,
        SpeakNewestVersion,
    }
}

/// The name and length of a table that is empty when the node has nothing to do.
pub type TableSize = (&'static str, usize);
