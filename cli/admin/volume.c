/* headrace volume */
#include <errno.h>
#include <string.h>

#include "apps/common/commands.h"
#include "cli/admin/pool.h"

static const char all_room[] = "max";

static option_spec size_option(pool_request *request, const char *help) {
    return (option_spec){.name = "size",
                         .text = &request->size,
                         .placeholder = "SIZE",
                         .required = true,
                         .help = help};
}

static int vet_size(const pool_request *request) {
    uint64_t bytes = 0;
    if (request->layout && strcmp(request->size, all_room) == 0)
        return 0;
    if (hr_parse_size(request->size, &bytes))
        return hr_set_error(-EINVAL, "--size: %s", hr_last_error());
    return bytes ? 0 : hr_set_error(-EINVAL, "--size: the size must not be 0");
}

static int announce(const pool_request *request, const char *done, uint64_t bytes) {
    char size[POOL_SIZE_BYTES];
    pool_say(request, "%s vol:%s#%s: %s", done, request->operands[0], request->operands[1],
             pool_size_text(bytes, size));
    return 0;
}

static int create(pool_request *request) {
    uint64_t bytes = 0;
    int status = strcmp(request->size, all_room) == 0
                     ? hr_pool_room(request->pool, request->layout, &bytes)
                     : hr_parse_size(request->size, &bytes);
    if (!status && !bytes)
        return hr_set_error(-ENOSPC, "the pool has no room left for %s", request->layout);
    if (!status)
        status = hr_volume_create(request->pool, request->operands[1], bytes, request->layout);
    return status ? status : announce(request, "created", bytes);
}

static int create_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {size_option(&request, "such as 500GiB, or max for all the room"),
                                   {.name = "layout",
                                    .text = &request.layout,
                                    .placeholder = "LAYOUT",
                                    .required = true,
                                    .help = "stripe, mirror:N or ec:K+M"},
                                   {0}};
    const pool_command command = {
        "headrace volume create",
        "POOL NAME --size SIZE --layout LAYOUT [OPTIONS]",
        "Makes a volume, which is then the store vol:POOL#NAME, and reads as zeros.\n"
        "\n"
        "A stripe survives no loss, mirror:N survives N - 1, and ec:K+M survives M while\n"
        "K of every K + M bytes are usable.",
        options,
        .min_operands = 2,
        .max_operands = 2,
        .flags = HR_WRITE,
        .vet = vet_size,
        .run = create};
    return pool_command_run(&command, &request, argc, argv);
}

static int list_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {{.name = "json", .flag = &request.json, .help = "print JSON"},
                                   {0}};
    const pool_command command = {"headrace volume list",
                                  "POOL [OPTIONS]",
                                  "Shows the pool's volumes.",
                                  options,
                                  .min_operands = 1,
                                  .max_operands = 1,
                                  .flags = HR_READ,
                                  .run = pool_print_volumes};
    return pool_command_run(&command, &request, argc, argv);
}

static int grow(pool_request *request) {
    uint64_t bytes = 0;
    int status = hr_parse_size(request->size, &bytes);
    if (!status)
        status = hr_volume_grow(request->pool, request->operands[1], bytes);
    return status ? status : announce(request, "grew", bytes);
}

static int grow_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {size_option(&request, "the new size"), {0}};
    const pool_command command = {"headrace volume grow",
                                  "POOL NAME --size SIZE [OPTIONS]",
                                  "Makes a volume larger. The new bytes are zeros.",
                                  options,
                                  .min_operands = 2,
                                  .max_operands = 2,
                                  .flags = HR_WRITE,
                                  .vet = vet_size,
                                  .run = grow};
    return pool_command_run(&command, &request, argc, argv);
}

static int delete_volume(pool_request *request) {
    int status = hr_volume_delete(request->pool, request->operands[1]);
    if (!status)
        pool_say(request, "deleted vol:%s#%s", request->operands[0], request->operands[1]);
    return status;
}

static int delete_main(int argc, char **argv) {
    const pool_command command = {"headrace volume delete",
                                  "POOL NAME [OPTIONS]",
                                  "Deletes a volume for good, and frees its room.",
                                  .min_operands = 2,
                                  .max_operands = 2,
                                  .flags = HR_WRITE,
                                  .run = delete_volume};
    return pool_command_run(&command, &(pool_request){0}, argc, argv);
}

int volume_main(int argc, char **argv) {
    static const subcommand commands[] = {{"create", "make a volume in a pool", create_main},
                                          {"list", "show a pool's volumes", list_main},
                                          {"grow", "make a volume larger", grow_main},
                                          {"delete", "delete a volume", delete_main},
                                          {0}};
    return commands_dispatch("headrace volume",
                             "Manages a pool's striped, mirrored and erasure-coded volumes.",
                             commands, argc, argv);
}
