package netns

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// idCount is how many user and group IDs containers get.
	idCount = 1 << 16
	// rootsFirstID starts the IDs that root lends: the last of the ranges that systemd keeps for containers.
	rootsFirstID = 0x6fff0000
	// lowestSubordinateID is where useradd starts to give out ranges.
	lowestSubordinateID = 100000

	// feedFD is the pipe that brings the second run its files, and that closes when the first run ends.
	feedFD = reportFD + 1
	// programFD is the program itself, whose path the second run may have no right to.
	programFD = reportFD + 2
)

// awaitIDs holds the program back until its IDs are mapped, since it would otherwise start with no capabilities.
var awaitIDs = fmt.Sprintf(`read -r _ <&%d && exec /proc/self/fd/%d "$@"`, feedFD, programFD)

// IsolateForContainers is Isolate for a program that runs containers. The second run also has IPC,
// UTS and cgroup namespaces, and 65,536 user IDs.
//
// None of those is the host's root, who could write the whole machine's sysctls, as a kubelet tries
// to. Root's own files may therefore be out of reach. So the second run gets copies of the files and
// folders that it needs, in the folder that is returned; files maps each name there to a path on the host.
// The first run calls copied once it has no more need of them.
//
// A user other than root needs newuidmap, newgidmap, and ranges in /etc/subuid and /etc/subgid.
func IsolateForContainers(files map[string]string, copied func()) (dir string, err error) {
	if Isolated() {
		if err := isolate(nil); err != nil {
			return "", err
		}
		return receiveFiles()
	}

	mapIDs, err := idMapper()
	if err != nil {
		return "", err
	}
	program, err := copyOfProgram()
	if err != nil {
		return "", err
	}
	defer program.Close()
	childFeed, feed, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer feed.Close()

	return "", isolate(func(cmd *exec.Cmd) error {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", awaitIDs}, cmd.Args...)
		cmd.ExtraFiles = append(cmd.ExtraFiles, childFeed, program)
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
		if err := errors.Join(mapIDs(cmd), childFeed.Close()); err != nil {
			return err
		}
		if _, err := io.WriteString(feed, "\n"); err != nil {
			return err
		}
		defer copied()
		// If the second run has ended, it has said why.
		if err := pack(feed, files); err != nil && !errors.Is(err, unix.EPIPE) {
			return fmt.Errorf("copying files into the namespaces: %w", err)
		}
		return nil
	})
}

// CheckContainers reports a lack of the user IDs that IsolateForContainers needs.
func CheckContainers() error {
	_, err := idMapper()
	return err
}

// idMapper returns a function that starts a command and gives its user namespace its IDs.
func idMapper() (func(*exec.Cmd) error, error) {
	if os.Geteuid() == 0 {
		return func(cmd *exec.Cmd) error {
			ids := []syscall.SysProcIDMap{{HostID: rootsFirstID, Size: idCount}}
			attributes := cmd.SysProcAttr
			attributes.UidMappings, attributes.GidMappings, attributes.GidMappingsEnableSetgroups = ids, ids, true
			attributes.Credential = &syscall.Credential{} // the new namespace's root, in no other group
			return cmd.Start()
		}, nil
	}

	users, usersErr := mapCommand("newuidmap", "/etc/subuid", os.Geteuid())
	groups, groupsErr := mapCommand("newgidmap", "/etc/subgid", os.Getegid())
	if err := cmp.Or(usersErr, groupsErr); err != nil {
		return nil, fmt.Errorf("containers need %d user IDs, but %w", idCount, err)
	}
	return func(cmd *exec.Cmd) error {
		if err := cmd.Start(); err != nil {
			return err
		}
		return errors.Join(users(cmd.Process.Pid), groups(cmd.Process.Pid))
	}, nil
}

// mapCommand returns a function that maps root to the caller's own ID, and the rest to the caller's range in file.
func mapCommand(program, file string, own int) (func(pid int) error, error) {
	if _, err := exec.LookPath(program); err != nil {
		return nil, fmt.Errorf("%s is missing; install it (sudo apt-get install uidmap), or run as root", program)
	}
	me, err := user.Current()
	if err != nil {
		return nil, err
	}
	ranges, err := os.ReadFile(file)
	first, found := subordinateRange(string(ranges), me)
	if !found {
		return nil, errors.Join(fmt.Errorf("%s has no such range for user %s; add one with: %s", file, me.Username, usermodCommand(me)), err)
	}
	return func(pid int) error {
		cmd := exec.Command(program, strconv.Itoa(pid), "0", strconv.Itoa(own), "1", "1", first, strconv.Itoa(idCount-1))
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", cmd, err, output)
		}
		return nil
	}, nil
}

// subordinateRange finds the start of a large enough range in the text of /etc/subuid or /etc/subgid.
func subordinateRange(text string, owner *user.User) (first string, found bool) {
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 || fields[0] != owner.Username && fields[0] != owner.Uid {
			continue
		}
		if count, err := strconv.Atoi(fields[2]); err == nil && count >= idCount-1 {
			return fields[1], true
		}
	}
	return "", false
}

// usermodCommand returns the command that gives owner user and group IDs that nobody else has.
func usermodCommand(owner *user.User) string {
	// A missing file has no ranges.
	users, _ := os.ReadFile("/etc/subuid")
	groups, _ := os.ReadFile("/etc/subgid")
	first := firstFreeID(string(users) + "\n" + string(groups))
	return fmt.Sprintf("sudo usermod --add-subuids %d-%d --add-subgids %[1]d-%[2]d %[3]s", first, first+idCount-1, owner.Username)
}

// firstFreeID returns the ID after all the ranges in the text of /etc/subuid or /etc/subgid.
func firstFreeID(text string) int {
	free := lowestSubordinateID
	for line := range strings.Lines(text) {
		var first, count int
		_, numbers, _ := strings.Cut(line, ":")
		if _, err := fmt.Sscanf(numbers, "%d:%d", &first, &count); err == nil {
			free = max(free, first+count)
		}
	}
	return free
}

// copyOfProgram returns this executable as a file that any user may run.
func copyOfProgram() (*os.File, error) {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer self.Close()
	fd, err := unix.MemfdCreate(filepath.Base(os.Args[0]), unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	writable := os.NewFile(uintptr(fd), "program")
	defer writable.Close()
	if _, err := io.Copy(writable, self); err != nil {
		return nil, err
	}
	// A file that is open for writing cannot be run.
	return os.Open(fmt.Sprint("/proc/self/fd/", fd))
}

func receiveFiles() (dir string, err error) {
	unix.CloseOnExec(programFD)
	unix.CloseOnExec(feedFD)
	// Containers run as other users, who must be able to read their volumes.
	unix.Umask(0o022)
	feed := os.NewFile(feedFD, "feed")
	dir = filepath.Join(privateTemp, "files")
	if err := unpack(feed, dir); err != nil {
		return "", fmt.Errorf("copying files into the namespaces: %w", err)
	}
	// The kernel forgets the parent-death signal of a process that gains capabilities, as this one may have.
	go func() {
		_, _ = io.Copy(io.Discard, feed) // returns when the first run has ended
		os.Exit(1)
	}()
	return dir, nil
}
