#include "tensorfile/known_formats.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

#include "base/store_kind.h"
#include "headrace/headrace.h"
#include "tensorfile/files.h"
#include "tensorfile/safetensors.h"

enum {
    MAX_SUFFIXES = 7,
    MIN_SIZED_ELEMENTS = 16 /* Fewer could match by chance, as 1, 2, 3, 4 does. */
};

static const char sized_vectors[] = "a file of vectors whose first 8 bytes are its shape";

#define SIGNATURE(text) text, sizeof(text) - 1

static const struct {
    const char *format;
    const char *signature; /* "" if only the name tells, and NULL if neither need be trusted */
    size_t signature_bytes;
    const char *suffixes[MAX_SUFFIXES];
} formats[] = {
    {"an .npy file", SIGNATURE(NPY_MAGIC), {".npy"}},
    {"a safetensors file", NULL, 0, {SAFETENSORS_SUFFIX}},
    {"a zip archive, such as .npz or PyTorch's .pt",
     SIGNATURE("PK\3\4"),
     {".npz", ".zip", ".keras"}},
    {"a PyTorch file",
     SIGNATURE("\x80\2\x8A\n\x6C\xFC\x9C\x46"),
     {".pt", ".pth", ".ckpt", "model.bin", ".pt2"}},
    {"a pickle", SIGNATURE(""), {".pkl", ".pickle", ".joblib"}},
    {"an HDF5 file", SIGNATURE("\x89HDF\r\n\x1A\n"), {".h5", ".hdf5", ".hdf", ".h5ad", ".nc"}},
    {"a MATLAB file", SIGNATURE("MATLAB "), {".mat"}},
    {"a Parquet file", SIGNATURE("PAR1"), {".parquet", ".pq"}},
    {"an Arrow file", SIGNATURE("ARROW1"), {".feather", ".ipc"}},
    {"an Arrow file", SIGNATURE("FEA1"), {0}},
    {"an Arrow file", SIGNATURE(""), {".arrow", ".arrows"}},
    {"a GGUF file", SIGNATURE("GGUF"), {".gguf"}},
    {"a FITS file", SIGNATURE("SIMPLE  ="), {".fits"}},
    {"an SQLite database", SIGNATURE("SQLite format 3"), {".sqlite"}},
    {"a FAISS index", SIGNATURE("IxF2"), {".faiss"}},
    {"a FAISS index", SIGNATURE("IxFI"), {0}},
    {"a gzip file", SIGNATURE("\x1F\x8B\x08\0"), {".gz"}},
    {"a gzip file", SIGNATURE("\x1F\x8B\x08\x08"), {0}},
    {"a Zstandard file", SIGNATURE("\x28\xB5\x2F\xFD"), {".zst"}},
    {"an xz file",
     SIGNATURE("\xFD"
               "7zXZ\0"),
     {".xz"}},
    {"a Git LFS pointer", SIGNATURE("version https://git-lfs"), {0}},
    {sized_vectors, SIGNATURE(""), {".fbin", ".ibin", ".u8bin", ".i8bin", ".f16bin"}},
    {"a file of vectors that each start with their length",
     SIGNATURE(""),
     {".fvecs", ".ivecs", ".bvecs"}},
    {"a TFRecord file", SIGNATURE(""), {".tfrecord", ".tfrecords"}},
    {"a tar archive", SIGNATURE(""), {".tar"}},
    {"a model in another format", NULL, 0, {".onnx", ".msgpack", ".pb", ".tflite"}},
    {"text", NULL, 0, {".json", ".csv", ".tsv", ".txt"}},
};

enum {
    FORMATS = sizeof formats / sizeof *formats
};

static bool is_named_as(const char *name, size_t format) {
    for (size_t i = 0; i < MAX_SUFFIXES && formats[format].suffixes[i]; ++i)
        if (has_suffix(name, formats[format].suffixes[i]))
            return true;
    return false;
}

/* Arrow's stream starts with -1, a length, and then the same 12 bytes from every writer. */
static bool is_arrow_stream(const char *start, size_t bytes) {
    static const char continuation[] = "\xFF\xFF\xFF\xFF";
    static const char message[] = "\x10\0\0\0\0\0\x0A\0\x0C\0\x06";
    size_t at = 2 * sizeof(uint32_t);
    return bytes >= at + sizeof message && memcmp(start, continuation, sizeof(uint32_t)) == 0 &&
           memcmp(start + at, message, sizeof message) == 0;
}

/* A raw array may have any name: numpy.memmap() is often given one that ends in .npy. So a name
 * counts only where there is no signature to go by. */
const char *hr_known_format_of(const char *name, const void *start, size_t bytes) {
    for (size_t i = 0; i < FORMATS; ++i) {
        size_t length = formats[i].signature_bytes;
        if (length ? length <= bytes && memcmp(start, formats[i].signature, length) == 0
                   : formats[i].signature && is_named_as(name, i))
            return formats[i].format;
    }
    return is_arrow_stream(start, bytes) ? "an Arrow file" : NULL;
}

const char *hr_known_format_by_size(const void *start, uint64_t file_bytes,
                                    uint64_t element_bytes) {
    uint32_t sizes[2];
    if (file_bytes < sizeof sizes || !element_bytes)
        return NULL;
    memcpy(sizes, start, sizeof sizes);
    uint64_t count = (uint64_t)le32toh(sizes[0]) * le32toh(sizes[1]);
    uint64_t data_bytes = file_bytes - sizeof sizes;
    bool fits = data_bytes % element_bytes == 0 && data_bytes / element_bytes == count;
    return fits && count >= MIN_SIZED_ELEMENTS ? sized_vectors : NULL;
}

int hr_known_format_check_name(const char *name, const char *suffix) {
    if (has_suffix(name, suffix) || hr_store_kind_of(name, NULL) != HR_KIND_PATH)
        return 0;
    /* Those that load models take any .bin for PyTorch's. */
    const char *promised = strcmp(suffix, SAFETENSORS_SUFFIX) == 0 && has_suffix(name, ".bin")
                               ? "a PyTorch file"
                               : NULL;
    for (size_t i = 0; i < FORMATS && !promised; ++i)
        promised = is_named_as(name, i) ? formats[i].format : NULL;
    return promised
               ? hr_set_error(-EINVAL, "the name %s promises %s, which this is not; end it in %s",
                              name, promised, suffix)
               : 0;
}
