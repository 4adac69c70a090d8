/* format-1.tar.gz holds a pool that every release must open. Never make it anew.
 *
 * It has four members of 2 MiB, and three volumes. Member 3 was away during the first writes, and
 * is behind. The writer then crashed with its last overwrites in the journal, and not in place. */
#include <limits.h>
#include <unistd.h>

#include "rig.h"

enum {
    MEMBERS = 4,
    MEMBER_BYTES = 2 * MIB,
    WRITTEN = 300000, /* from byte 0; the rest has never been written */
    OVERWRITTEN_FROM = 70000,
    OVERWRITTEN_TO = 140000
};

static const struct {
    const char *name;
    const char *layout;
    uint64_t bytes;
} volumes[] = {
    {"coded", "ec:2+2", 700000}, {"mirrored", "mirror:2", 400000}, {"striped", "stripe", MIB}};

/* Each block differs from the others, yet compresses well. */
static uint8_t byte_at(size_t volume, uint64_t offset) {
    if (offset >= WRITTEN)
        return 0;
    uint64_t generation = offset >= OVERWRITTEN_FROM && offset < OVERWRITTEN_TO;
    return pattern_byte((volume * 2 + generation) * MIB + offset / BLOCK * 16 + offset % 16);
}

static const char *unpack(const char *name) {
    static uint8_t data[MEMBER_BYTES];
    char path[PATH_MAX] = "";
    assert_true(readlink("/proc/self/exe", path, sizeof path / 2) > 0);
    snprintf(strrchr(path, '/'), sizeof path / 2, "/fixtures/format-1/%s", name);
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t bytes = fread(data, 1, sizeof data, file);
    fclose(file);
    return scratch_file(name, data, bytes);
}

static void assert_volumes(const char *path, size_t count) {
    static uint8_t data[MIB];
    for (size_t i = 0; i < count; ++i) {
        char name[PATH_MAX];
        hr_backend *store = NULL;
        snprintf(name, sizeof name, "vol:%s#%s", path, volumes[i].name);
        assert_ok(
            hr_backend_open(name, &(hr_backend_request){.flags = HR_READ | HR_BUFFERED}, &store));
        assert_int_equal(store->bytes, volumes[i].bytes);
        assert_int_equal(run(store, HR_IO_READ, 0, store->bytes, data), 0);
        uint64_t wrong = 0;
        for (uint64_t at = 0; at < store->bytes; ++at)
            wrong += data[at] != byte_at(i, at);
        assert_int_equal(wrong, 0);
        close_volume(store);
    }
}

static void the_first_format_opens_recovers_and_rebuilds(void **state) {
    (void)state;
    static const char *const names[MEMBERS] = {"a.img", "b.img", "c.img", "d.img"};
    const char *members[MEMBERS];
    for (size_t i = 0; i < MEMBERS; ++i)
        members[i] = unpack(names[i]);
    const char *path = unpack("fixture.pool");
    assert_volumes(path, 3);

    hr_pool *pool = NULL;
    hr_upkeep upkeep = HR_UPKEEP_INIT;
    assert_ok(hr_pool_open(path, HR_WRITE | HR_BUFFERED, NULL, &pool));
    for (uint32_t i = 0; i < 3; ++i)
        assert_string_equal(volume_of(pool, i).layout, volumes[i].layout);
    assert_int_equal(member_of(pool, 2).state, HR_MEMBER_BEHIND);
    assert_string_equal(member_of(pool, 0).domain, "rack-1");
    assert_ok(hr_pool_scrub(pool, &upkeep));
    assert_int_equal(upkeep.bad_blocks, 0);
    assert_ok(hr_pool_rebuild(pool, NULL));
    assert_ok(hr_pool_close(pool));
    assert_volumes(path, 3);
    assert_int_equal(unlink(members[0]) | unlink(members[1]), 0);
    assert_volumes(path, 1);
}

int run_fixture_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_format_opens_recovers_and_rebuilds)};
    return cmocka_run_group_tests_name("fixture", tests, NULL, NULL);
}
