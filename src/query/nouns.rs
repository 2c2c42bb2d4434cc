//! The singular and the plural of names.

const IRREGULAR: [(&str, &str); 9] = [
    ("person", "people"),
    ("man", "men"),
    ("woman", "women"),
    ("child", "children"),
    ("foot", "feet"),
    ("mouse", "mice"),
    ("knife", "knives"),
    ("shelf", "shelves"),
    ("loaf", "loaves"),
];

/// Whether two phrases differ by no more than a plural ending.
pub fn same_name(a: &str, b: &str) -> bool {
    let plural_of = |many: &str, one: &str| {
        let endings = [("", ""), ("", "s"), ("", "es"), ("y", "ies"), ("f", "ves"), ("fe", "ves")];
        endings.iter().chain(&IRREGULAR).any(|(singular, plural)| {
            many.strip_suffix(plural).is_some_and(|stem| Some(stem) == one.strip_suffix(singular))
        })
    };
    plural_of(a, b) || plural_of(b, a)
}

pub fn share_a_word(a: &str, b: &str) -> bool {
    a.split(' ').any(|a| b.split(' ').any(|b| same_name(a, b)))
}

/// Whether `name` is `kind`, or a compound that ends in it, as "office chair" does in "chair".
pub fn is_kind_of(name: &str, kind: &str) -> bool {
    let starts = name.match_indices(' ').map(|(at, _)| at + 1);
    std::iter::once(0).chain(starts).any(|start| same_name(&name[start..], kind))
}

/// Splits a name into the words before its head noun, the head noun, and any "of …" after it.
fn split_at_head(name: &str) -> (&str, &str, &str) {
    let (phrase, rest) = name.split_at(name.find(" of ").unwrap_or(name.len()));
    let (before, head) = phrase.split_at(phrase.rfind(' ').map_or(0, |at| at + 1));
    (before, head, rest)
}

pub fn is_plural(name: &str) -> bool {
    let (_, head, _) = split_at_head(name);
    let looks_singular = ["ss", "us", "is", "gas", "lens", "canvas", "thermos"].iter().any(|end| head.ends_with(end));
    IRREGULAR.iter().any(|(_, plural)| *plural == head) || head == "skis" || (head.ends_with('s') && !looks_singular)
}

pub fn plural(name: &str) -> String {
    let (before, head, rest) = split_at_head(name);
    let stem = head.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o', 'u']));
    let many = match (IRREGULAR.iter().find(|(singular, _)| *singular == head), stem) {
        _ if is_plural(name) => head.into(),
        (Some((_, plural)), _) => (*plural).into(),
        (_, Some(stem)) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh", "ato"].iter().any(|end| head.ends_with(end)) => format!("{head}es"),
        _ => format!("{head}s"),
    };
    format!("{before}{many}{rest}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plurals_are_the_same_name() {
        assert!(same_name("knives", "knife") && same_name("box", "boxes") && !same_name("bus", "bug"));
        assert!(
            same_name("people", "person") && is_kind_of("office chair", "chairs") && !is_kind_of("cupboard", "board")
        );
    }

    #[test]
    fn the_head_noun_takes_the_plural() {
        let names = ["wine glass", "box of keys", "keys", "battery", "toy", "person", "potato"];
        assert_eq!(
            names.map(plural),
            ["wine glasses", "boxes of keys", "keys", "batteries", "toys", "people", "potatoes"]
        );
        assert_eq!(names.map(is_plural), [false, false, true, false, false, false, false]);
    }
}
