use super::{
    all_hold,
    page::{Page, headings},
};

fn targets(page: &Page) -> impl Iterator<Item = &str> {
    let ends = page.prose().flat_map(|prose| prose.split("](").skip(1));
    ends.filter_map(|rest| rest.split(')').next()).filter(|target| !target.contains("://"))
}

fn anchor(heading: &str) -> String {
    let is_dropped = |c: char| !c.is_alphanumeric() && !"-_ ".contains(c);
    heading.to_lowercase().replace(is_dropped, "").replace(' ', "-")
}

fn follow(from: &Page, target: &str) -> Result<(), String> {
    let (file, wanted) = target.split_once('#').unwrap_or((target, ""));
    let path = if file.is_empty() { from.path.clone() } else { from.path.with_file_name(file) };
    let path = path.canonicalize().map_err(|error| format!("{target}: {error}"))?;
    let mut anchors = Page::all()
        .filter(|page| page.path.canonicalize().unwrap() == path)
        .flat_map(|page| page.prose().flat_map(headings).map(anchor));
    match wanted.is_empty() || anchors.any(|each| each == wanted) {
        true => Ok(()),
        false => Err(format!("{target}: no such heading")),
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    all_hold(Page::all().flat_map(|page| {
        targets(page).map(move |target| (page.name.clone(), follow(page, target)))
    }));
}

#[test]
fn the_readme_leads_to_every_page() {
    let listed: Vec<_> = targets(Page::named("README.md")).collect();
    for Page { name, .. } in Page::all().filter(|page| page.name != "README.md") {
        let leads = |to: &&str| to == name || (to.ends_with('/') && name.starts_with(to));
        assert!(listed.iter().any(leads), "the README has no link to {name}");
    }
}
