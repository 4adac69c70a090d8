#include "queue/nvme/name.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/store_kind.h"
#include "headrace/headrace.h"

enum {
    DOMAIN_DIGITS = 8,
    MAX_DEVICE = 0x1F,
    MAX_FUNCTION = 7,
    NAMESPACE_DIGITS = 10
};

/* Returns what follows the number and its `separator`, or NULL. Passes a NULL `text` on. */
static const char *read_hex(const char *text, size_t max_digits, char separator, unsigned *value) {
    size_t digits = text ? strspn(text, "0123456789abcdefABCDEF") : 0;
    if (!digits || digits > max_digits || text[digits] != separator)
        return NULL;
    *value = (unsigned)strtoul(text, NULL, 16);
    return text + digits + (separator != '\0');
}

static const char *read_address(const char *text, char separator, char *address) {
    unsigned domain = 0;
    unsigned bus = 0;
    unsigned device = 0;
    unsigned function = 0;
    const char *rest = read_hex(read_hex(text, DOMAIN_DIGITS, ':', &domain), 2, ':', &bus);
    if (!rest) {
        domain = 0;
        rest = read_hex(text, 2, ':', &bus);
    }
    rest = read_hex(read_hex(rest, 2, '.', &device), 1, separator, &function);
    if (!rest || device > MAX_DEVICE || function > MAX_FUNCTION)
        return NULL;
    snprintf(address, HR_PCI_ADDRESS_BYTES, "%04x:%02x:%02x.%x", domain, (uint8_t)bus, device,
             function);
    return rest;
}

int hr_pci_address_parse(const char *text, char address[HR_PCI_ADDRESS_BYTES]) {
    if (!read_address(text, '\0', address))
        return hr_set_error(-EINVAL, "'%s' is not a PCI address such as 0000:03:00.0", text);
    return 0;
}

int hr_nvme_name_parse(const char *text, hr_nvme_name *name) {
    const char *rest = NULL;
    bool is_drive = hr_store_kind_of(text, &rest) == HR_KIND_NVME;
    rest = is_drive ? read_address(rest, '/', name->address) : NULL;
    size_t digits = rest ? strspn(rest, "0123456789") : 0;
    if (!digits)
        return hr_set_error(-EINVAL, "the form is nvme://PCI-ADDRESS/NAMESPACE, such as "
                                     "nvme://0000:03:00.0/1");
    uint64_t id = digits <= NAMESPACE_DIGITS ? strtoull(rest, NULL, 10) : 0;
    if (!id || id >= UINT32_MAX) /* The highest id means all namespaces. */
        return hr_set_error(-EINVAL, "namespaces are numbered from 1 to %u", UINT32_MAX - 1);
    name->namespace_id = (uint32_t)id;
    name->peer_to_peer = strcmp(rest + digits, "?p2p") == 0;
    if (rest[digits] && !name->peer_to_peer)
        return hr_set_error(-EINVAL, "only ?p2p may follow the namespace, not '%s'", rest + digits);
    return 0;
}
