from epivot.engines.cache import CacheEntry


def test_content_comes_back_only_whole_and_under_its_own_key():
    entry, other = CacheEntry("engine", ("model", "Orin")), CacheEntry("engine", ("model", "RTX 4090"))
    assert entry.read() is None
    entry.write(b"plan" * 100)
    assert (entry.read(), other.read()) == (b"plan" * 100, None)
    other.path.write_bytes(entry.path.read_bytes())
    entry.path.write_bytes(entry.path.read_bytes()[:-1])
    assert (entry.read(), other.read()) == (None, None)


def test_a_cache_that_cannot_be_written_is_only_a_warning(tmp_path, caplog):
    (tmp_path / "cache").write_text("a file where the folder should be")
    entry = CacheEntry("engine", ("model",))
    entry.write(b"plan")
    assert entry.read() is None
    assert "cannot keep" in caplog.text
