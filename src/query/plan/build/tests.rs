use proptest::prelude::*;

use super::*;
use crate::query::plan::Quantity;
use crate::query::reading::marked;

fn found(markup: &str) -> Vec<Thing> {
    let Plan::Find(things) = plan(&marked(Form::Find, markup)).plan else { panic!("{markup} is no search") };
    things
}

fn names<'a>(things: impl IntoIterator<Item = &'a Thing>) -> Vec<&'a str> {
    things.into_iter().map(|thing| thing.name().unwrap_or("?")).collect()
}

#[test]
fn targets_come_first_and_landmarks_and_exclusions_hang_on_them() {
    let things = found(
        "into the [sink=D] by the [door=L next_to] put my [red=A] [mug=T] off the [table=L on], not the [glass=X]",
    );
    assert_eq!(names(&things), ["mug", "sink"]);
    assert_eq!((things[0].own, &things[0].attributes[..], things[1].own), (true, &["red".to_owned()][..], false));
    let landmarks = |thing: &Thing| names(thing.landmarks.iter().map(|landmark| &landmark.thing)).concat();
    assert_eq!([landmarks(&things[0]), landmarks(&things[1])], ["table", "door"]);
    assert_eq!(names(&things[0].excluded), ["glass"]);
    assert_eq!(landmarks(&found("go to the [desk=L at] and get a [pen=T]")[0]), "desk");
}

#[test]
fn modifiers_find_their_things() {
    let things = found("[two=Q] of the [big=A] [cups=T] on the [left=A] and [shoes=T] that aren't [orange=A not]");
    assert_eq!((things[0].quantity, things[0].attributes.join(" ")), (Quantity::Several(2), "big left".into()));
    assert_eq!((things[1].attributes.len(), things[1].excluded[0].attributes.join(" ")), (0, "orange".into()));
    assert_eq!(found("{something [red=A] to cut the [brown=A] [bread=P] with}")[0].attributes, ["red"]);
}

#[test]
fn each_step_gets_what_it_needs() {
    let purpose =
        |thing: &Thing| if let ThingSpec::Purpose(purpose) = &thing.spec { Some(purpose.clone()) } else { None };
    let things = found("{dry my [hair=P]}, then {slice the [apple=T]} and {mop the [floor=T] with the [rag=U]}");
    assert_eq!(names(&things), ["apple", "floor", "?", "?", "rag"]);
    let needs = Vec::from_iter(things.iter().filter_map(purpose).map(|need| (need.text, need.implied)));
    assert_eq!(needs, [("dry my hair".into(), false), ("I need something to slice the apple".into(), true)]);
    let whole = purpose(&found("Hi! {I need to cut [paper=P]}")[0]).unwrap();
    assert_eq!((whole.text, whole.mentioned_names), ("Hi! I need to cut paper".into(), vec!["paper".into()]));
}

#[test]
fn a_plan_is_shown_in_the_modules_that_clients_know() {
    use Form::*;
    for (form, markup, outline) in [
        (Find, "Fetch the [BLUE=A] [mug=T], please", "describe locate"),
        (Find, "Bring me the [red=A] [one=T any]", "describe anything"),
        (Find, "Get the [cup=T] to the left of the [green=A] [bottle=L left_of]", "relate locate describe locate"),
        (Find, "{Turn on what's near the [fridge=L next_to] to improve the air}", "relate task locate"),
        (Find, "Put the [cup=T] on the [table=D]", "task"),
        (Find, "Bring a [cup=T], but not the [red=A] [one=X any]", "task"),
        (Find, "Look under the [sofa=L below]", "relate anything locate"),
        (
            Identify,
            "[What=T any] is between the [lamp=L next_to] and the [bed=L next_to]?",
            "relate relate anything locate locate",
        ),
        (Identify, "What did I look at <after the [sink=S after]>?", "first during anything after seen locate"),
        (
            Identify,
            "What did I see <before [I turned left=M before left camera]>?",
            "last during anything before movement",
        ),
        (
            Identify,
            "What did I see <between the [door=S after] and the [sink=S before]>?",
            "during anything between seen locate seen locate",
        ),
        (When, "When did I see the [cat=T]?", "seen locate"),
        (When, "When did [I pour the water=E during]?", "action"),
        (Exists, "Was there a [dog=T] <in the last [twenty-five minutes=R]>?", "answer recent"),
        (Question, "<After [I washed the cup=E after]>, what colour was the [table=T]?", "answer after action locate"),
        (List, "What is in the [cup=L in]?", "answer locate"),
        (MotionCheck, "Did the [ball=T] go [left=V left]?", "motion"),
    ] {
        let reading = marked(form, markup);
        assert_eq!(plan(&reading).plan.tree(&reading.text).outline(), outline, "{markup}");
    }
}

#[test]
fn what_has_no_place_in_the_plan_is_owned_up_to() {
    let dropped = |form, markup| plan(&marked(form, markup)).dropped;
    assert_eq!(dropped(Form::Find, "the [cup=T] <in the last [while=R]> <after the [cat=S after]>"), ["while"]);
    assert_eq!(dropped(Form::MotionAsk, "where did the [cup=T] go <in the last [minute=R]>?"), ["minute"]);
    assert_eq!(dropped(Form::Count, "how many [forks=T] and [spoons=T]?"), ["spoons"]);
    assert!(dropped(Form::Question, "what is the [red=A] for?").is_empty());
}

#[test]
fn a_question_loses_its_time_and_knows_its_pronoun() {
    let reading = marked(Form::Verify, "<After the [café=S after]> was [it=T it] open?");
    let Plan::State(_, _, question) = plan(&reading).plan else { panic!() };
    assert_eq!((&question.text[..], &question.text[question.pronoun.unwrap()]), (" was it open?", "it"));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]
    #[test]
    fn any_labels_give_a_valid_plan(
        form in prop::sample::select(vec![
            Form::Find, Form::Identify, Form::Count, Form::List, Form::Exists, Form::Verify, Form::When, Form::MotionAsk,
        ]),
        markup in r"((\[(é|cup|9|nan)=([TUDXPAQRC]|T any|T it|X any|L on|L at|S after|E before|V left|K more)\]|my|A\.|B\.|\{|\}|<|>) ){0,14}x",
    ) {
        let reading = marked(form, &markup);
        plan(&reading).plan.tree(&reading.text).check().unwrap();
    }
}
