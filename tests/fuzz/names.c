/* Store names of every kind, sizes and devices. The input is one string, which every parser gets.
 * The openers of files, servers and pools are those below: the real ones are not in this program.
 */
#include "input.h"

#include <errno.h>
#include <unistd.h>

#include "backend/nbd/address.h"
#include "backend/nbd/paths.h"
#include "backend/opening.h"
#include "backend/volume/names.h"
#include "queue/nvme/name.h"

static uint32_t open_leaves;
static __uint128_t leaf_bytes;

static void close_leaf(hr_backend *backend) {
    --open_leaves;
    free(backend);
}

/* The name gives the size, so that stripes meet members of every length. */
static int open_leaf(const char *name, hr_backend **backend) {
    static const hr_backend_operations operations = {.close = close_leaf};
    *backend = calloc(1, sizeof **backend);
    assert_non_null(*backend);
    **backend = (hr_backend){
        .operations = &operations, .bytes = strtoull(name, NULL, 10) / 2, .descriptor = -1};
    hr_explain(*backend, "%s", name);
    ++open_leaves;
    leaf_bytes += (*backend)->bytes;
    return 0;
}

/* A name with an unknown scheme is a path if it exists. No real folder is asked. */
int access(const char *name, int type) {
    (void)type;
    errno = ENOENT;
    return strlen(name) % 2 ? -1 : 0;
}

int hr_open_file(hr_opening *opening, const char *name, const hr_backend_request *request,
                 hr_backend **backend) {
    (void)opening, (void)request;
    assert_true(*name);
    return open_leaf(name, backend);
}

static char *same_path(const char *base, const char *path) {
    (void)base;
    return strdup(path);
}

int hr_open_nbd(hr_opening *opening, const char *name, const hr_backend_request *request,
                hr_backend **backend) {
    (void)opening, (void)request;
    static hr_nbd_address address, again;
    int status = hr_nbd_parse(name, &address);
    if (status)
        return status;
    assert_true(address.timeout && !*address.socket != !*address.host);
    /* Pools rewrite the paths in a URI, which must change nothing else. */
    char *moved = hr_nbd_move_paths(name, same_path, NULL);
    assert_int_equal(hr_nbd_parse(moved, &again), 0);
    assert_string_equal(again.shown, address.shown);
    assert_string_equal(again.socket, address.socket);
    assert_string_equal(again.key_file, address.key_file);
    assert_string_equal(again.certificates, address.certificates);
    free(moved);
    return open_leaf(address.export_name, backend);
}

int hr_open_volume(hr_opening *opening, const char *name, const hr_backend_request *request,
                   hr_backend **backend) {
    (void)opening, (void)request;
    char *pool = NULL;
    const char *volume = NULL;
    int status = hr_name_split_volume(name, &pool, &volume);
    if (status)
        return status;
    assert_true(*pool && *volume && strlen(pool) + 1 + strlen(volume) == strlen(name));
    free(pool);
    status = hr_word_check("volume", volume);
    return status ? status : open_leaf(volume, backend);
}

static void check_store(const char *name) {
    const hr_backend_request request = {.flags = HR_READ, .write_unit = HR_BLOCK_BYTES};
    hr_backend *store = NULL;
    leaf_bytes = 0;
    if (hr_backend_open(name, &request, &store)) {
        assert_string_not_equal(hr_last_error(), "");
    } else {
        assert_true(store->bytes <= leaf_bytes && store->bytes <= INT64_MAX);
        store->operations->close(store);
    }
    assert_int_equal(open_leaves, 0);
}

/* A message that quotes a member's name has no room to grow when its secrets are hidden. */
static void check_member(const char *name) {
    char *full = hr_name_to_open("/pools/pool", name);
    char *shown = hr_name_shown(name);
    char *message = NULL;
    assert_true(asprintf(&message, "'%s' or %s", full, name) > 0);
    hr_name_hide(full, shown, message);
    assert_true(strlen(shown) <= strlen(name));
    assert_int_equal(hr_name_is_remote(full), hr_name_is_remote(name));
    free(message);
    free(shown);
    free(full);
}

static void check_drive(const char *text) {
    hr_nvme_name name;
    char address[HR_PCI_ADDRESS_BYTES];
    if (!hr_nvme_name_parse(text, &name)) {
        assert_in_range(name.namespace_id, 1, UINT32_MAX - 1);
        assert_int_equal(hr_pci_address_parse(name.address, address), 0);
        assert_string_equal(address, name.address);
    }
}

/* A unit never makes a size smaller, and digits alone are read exactly. */
static void check_size(const char *text) {
    uint64_t bytes = 0;
    char *end = NULL;
    uint64_t whole = strtoull(text, &end, 10);
    if (!hr_parse_size(text, &bytes))
        assert_true(*end ? bytes >= whole : bytes == whole);
    int device = 0;
    if (!hr_parse_device(text, &device))
        assert_true(device >= 0 || device == HR_DEVICE_CPU || device == HR_DEVICE_AUTO);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = input_string(input_start(data, size));
    check_store(text);
    check_member(text);
    check_drive(text);
    check_size(text);
    free(text);
    return 0;
}
