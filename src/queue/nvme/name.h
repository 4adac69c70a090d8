/* PCI addresses, and the names of nvme:// stores. */
#ifndef HEADRACE_QUEUE_NVME_NAME_H
#define HEADRACE_QUEUE_NVME_NAME_H

#include <stdbool.h>
#include <stdint.h>

enum {
    HR_PCI_ADDRESS_BYTES = sizeof "ffffffff:ff:1f.7"
};

typedef struct hr_nvme_name {
    char address[HR_PCI_ADDRESS_BYTES]; /* as sysfs spells it */
    uint32_t namespace_id;
    bool peer_to_peer;
} hr_nvme_name;

/* The domain may be left out, and letters may be capitals. */
int hr_pci_address_parse(const char *text, char address[HR_PCI_ADDRESS_BYTES]);

/* Reads "nvme://PCI-ADDRESS/NAMESPACE", which may end in "?p2p". */
int hr_nvme_name_parse(const char *text, hr_nvme_name *name);

#endif
