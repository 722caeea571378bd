//! What the oracle must not excuse. Each has a case beside it that differs in one thing, and is excused.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use targetsync_core::model::{DRAIN_KEY, GROUPS_KEY, READY_KEY};
use targetsync_core::roll::WorkResult;
use tokio::time::{Instant, sleep};

use super::*;
use crate::cases::roll::options;
use crate::world::{DRAIN_TIME, WARM_UP};

/// One instance that serves `web` beside another, and what one run has been told.
struct Scene {
    world: World,
    told: Told,
    web: GroupId,
    id: InstanceId,
}

impl Scene {
    async fn new() -> Self {
        let mut world = World::new(0);
        let web = world.group("web", "shared");
        let id = world.serving(&web, 2, "web").remove(0);
        sleep(Duration::from_secs(1)).await;
        Self { told: Told::new(&[], world.now()), world, web, id }
    }

    fn read_targets(&mut self, group: &GroupId) {
        let targets = self.world.listing(&self.world.pools[group]);
        self.told.hear([Read::new(&self.world, Fact::Targets(group.clone(), targets))]);
    }

    fn retag_and_read(&mut self, id: &InstanceId, key: &str, value: &str) {
        self.world.retag(id, key, value);
        self.told.hear([Read::new(&self.world, Fact::Tags(id.clone(), self.world.machines[id].tags.clone()))]);
    }

    fn lets_pass(&self, check: impl FnOnce(&mut Oracle)) -> bool {
        catch_unwind(AssertUnwindSafe(|| check(&mut Oracle::default()))).is_ok()
    }

    fn may_say(&self, word: Word) -> bool {
        self.lets_pass(|oracle| oracle.check_answer(&self.world, &self.told, word, &self.id))
    }

    fn may_deregister(&self) -> bool {
        let target = [self.world.listing(&self.world.pools[&self.web]).remove(0).target];
        self.lets_pass(|oracle| oracle.check_write(&self.world, &self.told, Write::Deregister, &self.web, &target))
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_read_is_no_excuse() {
    for (age, is_excused) in [(10, true), (1200, false)] {
        let mut scene = Scene::new().await;
        let (other, id) = (scene.world.group("other", "shared"), scene.id.clone());
        scene.world.pool(&scene.web).seats.clear();
        scene.world.retag(&id, DRAIN_KEY, "true");
        scene.read_targets(&other);
        scene.world.seat(&other, &id, None);
        sleep(Duration::from_secs(age)).await;
        assert_eq!(scene.may_say(Word::Drained { allows_others: true, searches_all: false }), is_excused);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_wrong_by_all_that_was_read_has_no_excuse() {
    for (others_list, is_excused) in [("web", true), ("", false)] {
        let mut scene = Scene::new().await;
        let (id, other) = (scene.id.clone(), scene.world.members(&scene.web).remove(1));
        scene.retag_and_read(&id, GROUPS_KEY, "");
        scene.retag_and_read(&other, GROUPS_KEY, others_list);
        [id, other].iter().for_each(|each| _ = scene.world.retag(each, GROUPS_KEY, "web"));
        assert_eq!(scene.may_deregister(), is_excused);
    }
}

#[tokio::test(start_paused = true)]
async fn only_work_on_another_group_overtakes_a_read_and_never_for_a_hook() {
    for reads_another_group in [true, false] {
        let mut scene = Scene::new().await;
        let (web, other, id) = (scene.web.clone(), scene.world.group("other", "shared"), scene.id.clone());
        scene.retag_and_read(&id, GROUPS_KEY, "");
        scene.read_targets(&web);
        scene.read_targets(if reads_another_group { &other } else { &web });
        scene.retag_and_read(&id, GROUPS_KEY, "web");
        assert_eq!(scene.may_deregister(), reads_another_group);

        // By the earlier read it is a stranger, which a hook need not wait for.
        scene.told.hear([Read::new(&scene.world, Fact::Tags(id.clone(), Default::default()))]);
        assert!(scene.may_say(Word::Hook));
        scene.retag_and_read(&id, GROUPS_KEY, "web");
        assert!(!scene.may_say(Word::Hook));
    }
}

#[tokio::test(start_paused = true)]
async fn ready_is_false_until_the_target_has_been_healthy_for_as_long_as_the_group_asks() {
    let mut scene = Scene::new().await;
    scene.world.tag_group(&scene.web, READY_KEY, "30s");
    scene.read_targets(&scene.web.clone());
    for is_ready in [false, true] {
        sleep(Duration::from_secs(20)).await;
        assert_eq!(scene.may_say(Word::Ready), is_ready);
    }
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "was listed under its command")]
async fn a_roll_must_notice_a_registration_under_its_command() {
    let (mut world, mut oracle) = (World::new(0), Oracle::new(false));
    let web = world.group("web", "shared");
    let batch = [world.instance("web")];
    world.retag(&batch[0], DRAIN_KEY, "true");
    sleep(DRAIN_TIME).await;
    let (mut record, told) = (RollRecord::new(&options(1)), Told::for_a_roll(world.now()));
    record.commands_begin(&mut oracle, &world, &told, &batch);

    let (seat, now) = (world.seat(&web, &batch[0], None), Instant::now());
    (seat.checked, seat.drained) = (now + WARM_UP, Some(now + DRAIN_TIME));
    sleep(DRAIN_TIME).await;
    record.command_ends(&batch[0], WorkResult::Succeeded);
    record.check_worked(&mut oracle, &world, &told, &batch[0]);
}
