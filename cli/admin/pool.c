/* headrace pool */
#include "cli/admin/pool.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "apps/common/commands.h"

static option_spec force_option(pool_request *request, const char *help) {
    return (option_spec){.name = "force", .flag = &request->force, .help = help};
}

static option_spec domain_option(pool_request *request, const char *help) {
    return (option_spec){
        .name = "domain", .text = &request->domain, .placeholder = "NAME", .help = help};
}

static option_spec rate_option(pool_request *request) {
    return (option_spec){.name = "rate",
                         .size = &request->rate,
                         .help = "the most bytes a second (default: no limit)"};
}

static unsigned flags_of(const pool_request *request) {
    return request->force ? HR_POOL_FORCE : 0;
}

static uint32_t member_count(const pool_request *request) {
    uint32_t count = 0;
    while (request->operands[count + 1])
        ++count;
    return count;
}

static int summarize(pool_request *request, const char *done) {
    int status =
        request->pool ? 0 : hr_pool_open(request->operands[0], HR_READ, NULL, &request->pool);
    hr_pool_status pool;
    if (status || (status = hr_pool_get_status(request->pool, &pool, sizeof pool)))
        return status;
    char size[POOL_SIZE_BYTES];
    pool_say(request, "%s %s: %u member%s, %u volume%s, %s free%s", done, request->operands[0],
             pool.member_count, pool.member_count == 1 ? "" : "s", pool.volume_count,
             pool.volume_count == 1 ? "" : "s", pool_size_text(pool.free_bytes, size),
             pool.health == HR_HEALTHY ? "" : "; it is not healthy: see 'headrace pool status'");
    return 0;
}

static int vet_domains(const pool_request *request) {
    uint32_t count = 1;
    for (const char *at = request->domain; at && *at; ++at)
        count += *at == ',';
    if (request->domain && count != member_count(request))
        return hr_set_error(-EINVAL, "--domains has %u names, for %u members", count,
                            member_count(request));
    return 0;
}

static int create(pool_request *request) {
    const char *domains[POOL_MAX_OPERANDS] = {0};
    char *list = strdup(request->domain ? request->domain : "");
    if (!list)
        return hr_set_error(-ENOMEM, "out of memory");
    char *rest = list;
    for (uint32_t i = 0; rest; ++i)
        domains[i] = strsep(&rest, ",");
    int status = hr_pool_create(request->operands[0], request->operands + 1, domains,
                                member_count(request), flags_of(request));
    free(list);
    return status ? status : summarize(request, "created");
}

static int create_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {{.name = "domains",
                                    .text = &request.domain,
                                    .placeholder = "A,B,...",
                                    .help = "each member's failure domain, in their order"},
                                   force_option(&request, "overwrite members that hold data"),
                                   {0}};
    const pool_command command = {
        "headrace pool create",
        "POOL MEMBER... [OPTIONS]",
        "Makes a pool of the members, and lists them in the new file POOL. A member is a\n"
        "block device, an export, or a blank file that already has its full size.",
        options,
        .min_operands = 2,
        .max_operands = POOL_MAX_OPERANDS,
        .vet = vet_domains,
        .run = create};
    return pool_command_run(&command, &request, argc, argv);
}

static int import(pool_request *request) {
    int status = hr_pool_import(request->operands[0], request->operands + 1, member_count(request));
    return status ? status : summarize(request, "imported");
}

static int import_main(int argc, char **argv) {
    const pool_command command = {
        "headrace pool import",
        "POOL MEMBER...",
        "Writes a lost pool file anew, from its members in any order. They are not changed.",
        .min_operands = 2,
        .max_operands = POOL_MAX_OPERANDS,
        .run = import};
    return pool_command_run(&command, &(pool_request){0}, argc, argv);
}

static int status_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {{.name = "json", .flag = &request.json, .help = "print JSON"},
                                   {0}};
    const pool_command command = {"headrace pool status",
                                  "POOL [OPTIONS]",
                                  "Shows the pool's members and volumes. Changes nothing.",
                                  options,
                                  .min_operands = 1,
                                  .max_operands = 1,
                                  .flags = HR_READ,
                                  .run = pool_print_status};
    return pool_command_run(&command, &request, argc, argv);
}

static int add(pool_request *request) {
    int status =
        hr_pool_add(request->pool, request->operands[1], request->domain, flags_of(request));
    return status ? status : summarize(request, "added a member to");
}

static int add_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {domain_option(&request, "its failure domain (default: its own)"),
                                   force_option(&request, "overwrite a member that holds data"),
                                   {0}};
    const pool_command command = {"headrace pool add",
                                  "POOL MEMBER [OPTIONS]",
                                  "Adds room for new and growing volumes. Data stays where it is.",
                                  options,
                                  .min_operands = 2,
                                  .max_operands = 2,
                                  .flags = HR_WRITE,
                                  .run = add};
    return pool_command_run(&command, &request, argc, argv);
}

static int report_rebuild(pool_request *request, const hr_upkeep *upkeep, int status) {
    char size[POOL_SIZE_BYTES];
    if (status == -ECANCELED)
        return hr_set_error(status, "stopped after %s; 'headrace pool status' shows what is left",
                            pool_size_text(upkeep->bytes, size));
    if (!status)
        pool_say(request, "rebuilt %s", pool_size_text(upkeep->bytes, size));
    return status ? status : summarize(request, "pool");
}

static int replace(pool_request *request) {
    hr_upkeep upkeep = pool_upkeep(request, "rebuilding");
    int status = hr_pool_replace(request->pool, request->operands[1], request->operands[2],
                                 request->domain, flags_of(request), &upkeep);
    return report_rebuild(request, &upkeep, status);
}

static int replace_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {
        domain_option(&request, "its failure domain (default: the old member's)"),
        rate_option(&request),
        force_option(&request, "overwrite a member that holds data; give up blocks beyond repair"),
        {0}};
    const pool_command command = {
        "headrace pool replace",
        "POOL OLD NEW [OPTIONS]",
        "Puts NEW in the place of OLD, a member's name or number, and rebuilds it. If the\n"
        "rebuild is stopped, 'headrace pool rebuild' goes on from there.",
        options,
        .min_operands = 3,
        .max_operands = 3,
        .flags = HR_WRITE,
        .run = replace};
    return pool_command_run(&command, &request, argc, argv);
}

static int rebuild(pool_request *request) {
    hr_upkeep upkeep = pool_upkeep(request, "rebuilding");
    return report_rebuild(request, &upkeep, hr_pool_rebuild(request->pool, &upkeep));
}

static int rebuild_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {rate_option(&request), {0}};
    const pool_command command = {
        "headrace pool rebuild",
        "POOL [OPTIONS]",
        "Brings members that are behind up to date, from where the last rebuild stopped.",
        options,
        .min_operands = 1,
        .max_operands = 1,
        .flags = HR_WRITE,
        .run = rebuild};
    return pool_command_run(&command, &request, argc, argv);
}

static int scrub(pool_request *request) {
    hr_upkeep upkeep = pool_upkeep(request, "scrubbing");
    int status = hr_pool_scrub(request->pool, &upkeep);
    if (status)
        return status;
    if (upkeep.repaired_blocks < upkeep.bad_blocks)
        return hr_set_error(-EIO, "%" PRIu64 " blocks are bad, and %" PRIu64 " were repaired; %s",
                            upkeep.bad_blocks, upkeep.repaired_blocks,
                            request->check ? "scrub without --check to repair them"
                                           : "a member is failing: see 'headrace pool status'");
    char size[POOL_SIZE_BYTES];
    pool_say(request, "checked %s, and repaired %" PRIu64 " block%s",
             pool_size_text(upkeep.bytes, size), upkeep.repaired_blocks,
             upkeep.repaired_blocks == 1 ? "" : "s");
    return summarize(request, "pool");
}

static int scrub_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {
        {.name = "check", .flag = &request.check, .help = "only count the bad blocks"},
        rate_option(&request),
        {0}};
    const pool_command command = {
        "headrace pool scrub",
        "POOL [OPTIONS]",
        "Checks every written block, and repairs the bad ones. Fails if any remain.",
        options,
        .min_operands = 1,
        .max_operands = 1,
        .flags = HR_WRITE,
        .run = scrub};
    return pool_command_run(&command, &request, argc, argv);
}

static int vet_recovery(const pool_request *request) {
    if (request->operands[1] && !request->force)
        return hr_set_error(-EINVAL,
                            "giving a member up may lose its writes, and so takes --force");
    return 0;
}

static int recover(pool_request *request) {
    int status = hr_pool_recover(request->pool);
    return status ? status : summarize(request, "recovered");
}

static int recover_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {
        force_option(&request, "give up the members, or an unreadable commit"), {0}};
    const pool_command command = {
        "headrace pool recover",
        "POOL [MEMBER...] [OPTIONS]",
        "Replays the journals of writers that have died, and upgrades the format. A pool\n"
        "that has no quorum goes on without each missing MEMBER, a name or a number. Writes that\n"
        "only those members have are lost.",
        options,
        .min_operands = 1,
        .max_operands = POOL_MAX_OPERANDS,
        .vet = vet_recovery,
        .flags = HR_WRITE,
        .forces_open = true,
        .run = recover};
    return pool_command_run(&command, &request, argc, argv);
}

static int vet_settings(const pool_request *request) {
    return request->lease_ms || request->writers
               ? 0
               : hr_set_error(-EINVAL, "--lease SECONDS or --writers N is required");
}

static int set(pool_request *request) {
    return summarize(request, "changed");
}

static int set_main(int argc, char **argv) {
    pool_request request = {0};
    const option_spec options[] = {
        {.name = "lease",
         .milliseconds = &request.lease_ms,
         .help = "how long writers wait for one that has died (at first: 20)"},
        {.name = "writers",
         .integer = &request.writers,
         .minimum = 1,
         .maximum = UINT32_MAX,
         .help = "raise the number of writers that it takes at once"},
        {0}};
    const pool_command command = {"headrace pool set",
                                  "POOL [--lease SECONDS] [--writers N] [OPTIONS]",
                                  "Changes a setting of the pool, for every host.",
                                  options,
                                  .min_operands = 1,
                                  .max_operands = 1,
                                  .flags = HR_WRITE,
                                  .vet = vet_settings,
                                  .run = set};
    return pool_command_run(&command, &request, argc, argv);
}

int pool_main(int argc, char **argv) {
    static const subcommand commands[] = {
        {"create", "make a pool of files, drives or exports", create_main},
        {"status", "show its members and volumes", status_main},
        {"add", "add a member", add_main},
        {"replace", "put a new member in the place of an old one", replace_main},
        {"rebuild", "bring members that are behind up to date", rebuild_main},
        {"scrub", "check all data, and repair it", scrub_main},
        {"set", "change the term of its leases, or its number of writers", set_main},
        {"import", "write a lost pool file anew", import_main},
        {"recover", "replay journals, or go on without lost members", recover_main},
        {0}};
    return commands_dispatch("headrace pool", "Pools drives, for volumes to be carved from.",
                             commands, argc, argv);
}
