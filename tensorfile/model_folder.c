#include "tensorfile/model_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "headrace/headrace.h"
#include "tensorfile/files.h"
#include "tensorfile/safetensors.h"

enum {
    MAX_CONFIG_BYTES = 16 << 20,
    CHOICES_BYTES = 2048
};

/* What a file's name makes it, from the best claim to be the model to the worst. */
typedef enum claim {
    CLAIM_USUAL_FILE, /* transformers looks for these three, in this order */
    CLAIM_USUAL_INDEX,
    CLAIM_USUAL_PICKLE,
    CLAIM_DIFFUSERS,
    CLAIM_INDEX,
    CLAIM_OTHER, /* a file of any other name, or a variant such as fp16 */
    CLAIM_SHARD,
    CLAIM_NONE
} claim;

static claim claim_of(const char *name) {
    static const struct {
        const char *pattern;
        claim claim;
    } rules[] = {{".*", CLAIM_NONE}, /* such as the ._model.safetensors that macOS leaves */
                 {"model.safetensors", CLAIM_USUAL_FILE},
                 {"model.safetensors.index.json", CLAIM_USUAL_INDEX},
                 {"pytorch_model.bin", CLAIM_USUAL_PICKLE},
                 {"pytorch_model.bin.index.json", CLAIM_USUAL_PICKLE},
                 {"diffusion_pytorch_model.safetensors", CLAIM_DIFFUSERS},
                 {"diffusion_pytorch_model.safetensors.index.json", CLAIM_DIFFUSERS},
                 {"*.safetensors.index.json", CLAIM_INDEX},
                 {"*.safetensors.index.*.json", CLAIM_OTHER},
                 {"*.safetensors.*.index.json", CLAIM_OTHER},
                 {"*[0-9]-of-[0-9]*.safetensors", CLAIM_SHARD},
                 {"*.safetensors", CLAIM_OTHER}};
    for (size_t i = 0; i < sizeof rules / sizeof *rules; ++i)
        if (fnmatch(rules[i].pattern, name, FNM_CASEFOLD) == 0)
            return rules[i].claim;
    return CLAIM_NONE;
}

/* The dot keeps a folder such as "sim:1" from being read as a store's name. */
static int join(const char *folder, const char *name, char path[PATH_MAX]) {
    if (snprintf(path, PATH_MAX, "%s%s/%s", *folder == '/' || *folder == '.' ? "" : "./", folder,
                 name) < PATH_MAX)
        return 0;
    return hr_set_error(-ENAMETOOLONG, "%s: the path of its model is too long", folder);
}

/* Sets `*name`, which the caller frees, if config.json names the weights. */
static int read_config(const char *folder, char **name) {
    char path[PATH_MAX];
    struct stat file;
    int status = join(folder, "config.json", path);
    if (status || stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return 0;
    size_t bytes = fstat(descriptor, &file) == 0 && file.st_size <= MAX_CONFIG_BYTES
                       ? (size_t)file.st_size
                       : 0;
    char *text = allocate(bytes, 1, "a model's configuration");
    status = text ? 0 : -ENOMEM;
    errno = ENODATA;
    if (text && read(descriptor, text, bytes) != (ssize_t)bytes)
        status = file_error("read", path);
    if (!status && (status = hr_safetensors_parse_config(text, bytes, name)))
        hr_set_error(status, "%s: %s", path, hr_last_error());
    free(text);
    close(descriptor);
    return status;
}

static int has_claim(const struct dirent *entry) {
    return entry->d_type != DT_DIR && claim_of(entry->d_name) != CLAIM_NONE;
}

static int choose(const char *folder, struct dirent **entries, int count, char path[PATH_MAX]) {
    claim best = CLAIM_NONE;
    for (int i = 0; i < count; ++i)
        best = claim_of(entries[i]->d_name) < best ? claim_of(entries[i]->d_name) : best;
    char choices[CHOICES_BYTES] = "";
    int rivals = 0;
    for (int i = 0; i < count; ++i) {
        claim own = claim_of(entries[i]->d_name);
        size_t used = strlen(choices);
        if (best == CLAIM_USUAL_PICKLE ? own == best || own == CLAIM_SHARD : own != best)
            continue;
        snprintf(choices + used, sizeof choices - used, "%s%s", rivals++ ? ", " : "",
                 entries[i]->d_name);
    }
    if (!rivals)
        return hr_set_error(-ENOENT, "%s: the folder has no safetensors file%s", folder,
                            count ? "; its model is in PyTorch's own format" : "");
    if (best == CLAIM_USUAL_PICKLE)
        return hr_set_error(-EINVAL,
                            "%s: its model is pytorch_model.bin, which is not safetensors; for "
                            "other weights, name one of %s",
                            folder, choices);
    if (best == CLAIM_SHARD && (rivals > 1 || !strstr(choices, "-00001-of-00001.")))
        return hr_set_error(-EINVAL, "%s holds shards but no index; for one shard, name one of %s",
                            folder, choices);
    if (rivals > 1)
        return hr_set_error(-EINVAL, "%s holds several models; name one of %s", folder, choices);
    return join(folder, choices, path);
}

int hr_model_folder_find(const char *folder, char path[PATH_MAX]) {
    char *named = NULL;
    int status = read_config(folder, &named);
    if (status || named) {
        status = status ? status : join(folder, named, path);
        free(named);
        return status;
    }
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, has_claim, alphasort);
    if (count < 0)
        return file_error("list", folder);
    status = choose(folder, entries, count, path);
    while (count)
        free(entries[--count]);
    free((void *)entries);
    return status;
}
