use super::*;

#[test]
fn errors_name_the_whole_path() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    let shown = path.to_str().unwrap();
    assert_refused(Checkpoint::open(&path), &[shown, "no such file"]);
    assert_refused(
        Checkpoint::open_vocabulary(folder.path()),
        &[folder.path().to_str().unwrap(), "no weights"],
    );
    std::fs::write(&path, "").unwrap();
    assert_refused(Checkpoint::open(&path), &[shown, "empty"]);
    assert_refused(Checkpoint::open(folder.path()), &[shown, "empty"]);
}

#[cfg(unix)]
#[test]
fn a_broken_link_is_not_an_absent_file() {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in Model::folder("single").0 {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    std::os::unix::fs::symlink("gone", folder.path().join("chat_template.jinja")).unwrap();
    assert_refused(Checkpoint::open(folder.path()), &["chat_template.jinja", "link"]);
}

#[cfg(target_os = "linux")]
#[test]
fn released_pages_leave_memory_and_stay_readable() {
    const SIZE: u64 = 4 << 20;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, vec![7; SIZE as usize]).unwrap();
    let mapped = crate::format::mapped::Mapped::new(file.as_file()).unwrap();
    let resident_kib = || -> u64 {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let (_, entry) = maps.split_once(file.path().to_str().unwrap()).unwrap();
        entry.split_once("Rss:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let bytes = mapped.read(0..SIZE).unwrap();
    assert!(bytes.iter().all(|&byte| byte == 7));
    assert_eq!(resident_kib(), SIZE / 1024);

    mapped.release(SIZE..u64::MAX);
    mapped.release(1..SIZE - 1);
    assert_eq!(resident_kib(), 0);
    assert!(bytes.iter().all(|&byte| byte == 7));
}
